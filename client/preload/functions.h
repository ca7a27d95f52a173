/* This file says what kcache knows of each function of NVRTC, nvJitLink and libNVVM. The preload library and
 * libkcache.so share it. tests/toolkits/calls.py checks it against every release. */
#ifndef KCACHE_PRELOAD_FUNCTIONS_H
#define KCACHE_PRELOAD_FUNCTIONS_H

#include <string.h> /* NOLINT(modernize-deprecated-headers) */

/* kcache serves these functions, and reads their arguments. Each takes at most eight integers or pointers. */
/* clang-format off */
#define NVRTC_FUNCTIONS(each) \
  each(AddNameExpression) each(CompileProgram) each(CreateProgram) each(DestroyProgram) each(GetCUBIN) \
  each(GetCUBINSize) each(GetLTOIR) each(GetLTOIRSize) each(GetLoweredName) each(GetNVVM) each(GetNVVMSize) \
  each(GetOptiXIR) each(GetOptiXIRSize) each(GetPCHCreateStatus) each(GetPCHHeapSizeRequired) each(GetPTX) \
  each(GetPTXSize) each(GetProgramLog) each(GetProgramLogSize) each(GetTileIR) each(GetTileIRSize) \
  each(SetFlowCallback)
#define NVJITLINK_FUNCTIONS(each) \
  each(AddData) each(AddFile) each(Complete) each(Create) each(Destroy) each(GetErrorLog) each(GetErrorLogSize) \
  each(GetInfoLog) each(GetInfoLogSize) each(GetLinkedCubin) each(GetLinkedCubinSize) each(GetLinkedLTOIR) \
  each(GetLinkedLTOIRSize) each(GetLinkedPtx) each(GetLinkedPtxSize)
#define NVVM_FUNCTIONS(each) \
  each(AddModuleToProgram) each(CompileProgram) each(CreateProgram) each(DestroyProgram) each(GetCompiledResult) \
  each(GetCompiledResultSize) each(GetProgramLog) each(GetProgramLogSize) each(LazyAddModuleToProgram) \
  each(VerifyProgram)
/* clang-format on */

enum FunctionKind {
  /* The function is not one of those libraries', or it never gets a handle that kcache knows. The program
   * gets the real address, from which some programs find their toolkit's folder. */
  function_untouched,
  function_served,
  /* The function is private, or newer than kcache. It may need the work that the cache has saved. */
  function_unknown,
};

/* Each list is one text, because a table of pointers would have to be relocated in every process. */
#define LISTED(function) #function " "

/* `list` has a space after each word. */
static inline int is_listed(const char* list, const char* word, size_t length) {
  for (; *list != '\0'; list += strcspn(list, " ") + 1) {
    if (strncmp(list, word, length) == 0 && list[length] == ' ') return 1;
  }
  return 0;
}

/* Returns the length of the prefix if the name is that prefix and a capitalised word, and otherwise zero. */
static inline size_t prefix_length(const char* name, const char* prefix) {
  const size_t length = strlen(prefix);
  return strncmp(name, prefix, length) == 0 && name[length] >= 'A' && name[length] <= 'Z' ? length : 0;
}

static inline int is_function_of(const char* name, const char* prefix, const char* functions) {
  const size_t start = prefix_length(name, prefix);
  return start > 0 ? is_listed(functions, name + start, strlen(name + start)) : 0;
}

/* nvJitLink's header calls its functions by names such as "__nvJitLinkCreate_13_0". */
static inline int is_versioned_link_function(const char* name) {
  const size_t start = prefix_length(name, "__nvJitLink");
  const char* version = name + start + strcspn(name + start, "_");
  if (start == 0 || (strncmp(version, "_12_", 4) != 0 && strncmp(version, "_13_", 4) != 0)) return 0;
  return is_listed(NVJITLINK_FUNCTIONS(LISTED), name + start, (size_t)(version - name) - start);
}

static inline enum FunctionKind function_kind(const char* name) {
  const char* bare = name[0] == '_' && name[1] == '_' ? name + 2 : name;
  if (bare[0] != 'n' ||
      prefix_length(bare, "nvrtc") + prefix_length(bare, "nvJitLink") + prefix_length(bare, "nvvm") == 0)
    return function_untouched;
  if (is_function_of(name, "nvrtc", NVRTC_FUNCTIONS(LISTED)) +
          is_function_of(name, "nvvm", NVVM_FUNCTIONS(LISTED)) +
          is_function_of(name, "nvJitLink", NVJITLINK_FUNCTIONS(LISTED)) + is_versioned_link_function(name) >
      0)
    return function_served;
  /* cuDNN and cuBLASLt make programs with __nvrtcCPEx(). kcache does not learn of those, so it passes on
   * every call that is about one. */
  const char* without_handle =
      "__nvrtcCPEx nvJitLinkVersion nvrtcGetBundledHeadersInfo nvrtcGetErrorString nvrtcGetNumSupportedArchs "
      "nvrtcGetPCHHeapSize nvrtcGetSupportedArchs nvrtcInstallBundledHeaders nvrtcRemoveBundledHeaders "
      "nvrtcSetPCHHeapSize nvrtcVersion nvvmDisableConcurrentAPI nvvmGetErrorString nvvmIRVersion "
      "nvvmLLVMVersion "
      "nvvmVersion ";
  return is_listed(without_handle, name, strlen(name)) != 0 ? function_untouched : function_unknown;
}

#endif
