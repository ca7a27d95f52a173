/* For programs that are linked to NVRTC or nvJitLink: every function that takes a handle, under the
 * version that the program asks for. They are not the default versions, so dlsym() does not see them and a
 * program that looks for a toolkit does not find one here. */

#include <stddef.h>

#include "client/preload/forward.h"

/* It is an error in both APIs. */
enum { no_such_function = 11 };

/* The library may be a dependency of a plug-in, and so not global. Opening it also keeps it loaded. */
static intptr_t forward_export(_Atomic(void*)* real, const char* name, const char* soname,
                               const uintptr_t* arguments) {
  if (*real == NULL) {
    void* library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
    void* next = dlvsym(RTLD_NEXT, name, soname);
    *real = next != NULL || library == NULL ? next : dlvsym(library, name, soname);
  }
  return *real != NULL ? forward(name, *real, arguments) : no_such_function;
}

/* clang-format off */
#define EXPORT(name, library, major) \
  __attribute__((visibility("default"))) intptr_t export_##name##_##major(PARAMETERS) { \
    static _Atomic(void*) real; \
    return forward_export(&real, #name, library ".so." #major, ARGUMENTS); \
  } \
  __asm__(".symver export_" #name "_" #major ", " #name "@" library ".so." #major);

#define NVRTC(function) EXPORT(nvrtc##function, "libnvrtc", 12) EXPORT(nvrtc##function, "libnvrtc", 13)

/* Each release of nvJitLink's header calls names of its own. */
#define MINOR(function, major, minor) EXPORT(__nvJitLink##function##_##major##_##minor, "libnvJitLink", major)
#define MAJOR(function, major) \
  EXPORT(nvJitLink##function, "libnvJitLink", major) \
  MINOR(function, major, 0) MINOR(function, major, 1) MINOR(function, major, 2) MINOR(function, major, 3) \
  MINOR(function, major, 4) MINOR(function, major, 5) MINOR(function, major, 6) MINOR(function, major, 7) \
  MINOR(function, major, 8) MINOR(function, major, 9)
#define NVJITLINK(function) MAJOR(function, 12) MAJOR(function, 13)

NVRTC(AddNameExpression) NVRTC(CompileProgram) NVRTC(CreateProgram) NVRTC(DestroyProgram) NVRTC(GetCUBIN)
NVRTC(GetCUBINSize) NVRTC(GetLTOIR) NVRTC(GetLTOIRSize) NVRTC(GetLoweredName) NVRTC(GetNVVM)
NVRTC(GetNVVMSize) NVRTC(GetOptiXIR) NVRTC(GetOptiXIRSize) NVRTC(GetPCHCreateStatus)
NVRTC(GetPCHHeapSizeRequired) NVRTC(GetPTX) NVRTC(GetPTXSize) NVRTC(GetProgramLog) NVRTC(GetProgramLogSize)
NVRTC(GetTileIR) NVRTC(GetTileIRSize) NVRTC(SetFlowCallback)

NVJITLINK(AddData) NVJITLINK(AddFile) NVJITLINK(Complete) NVJITLINK(Create) NVJITLINK(Destroy)
NVJITLINK(GetErrorLog) NVJITLINK(GetErrorLogSize) NVJITLINK(GetInfoLog) NVJITLINK(GetInfoLogSize)
NVJITLINK(GetLinkedCubin) NVJITLINK(GetLinkedCubinSize) NVJITLINK(GetLinkedLTOIR)
NVJITLINK(GetLinkedLTOIRSize) NVJITLINK(GetLinkedPtx) NVJITLINK(GetLinkedPtxSize)
    /* clang-format on */
