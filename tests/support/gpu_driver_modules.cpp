// These are the functions of the stand-in driver that kcache's library never calls: those for modules, and
// cuGetProcAddress(). With $STAND_IN_REFUSES_CUBINS, a module can be made only from PTX.

#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>

#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

CUresult not_supported() {
  return CUDA_ERROR_NOT_SUPPORTED;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
// A module is a library here. As the real driver does, this replaces the size of a log with the bytes written
// to it.
CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* options,
                            void** values) {
  const bool is_refused =
      std::getenv("STAND_IN_REFUSES_CUBINS") != nullptr && std::memcmp(image, ELFMAG, SELFMAG) == 0;
  for (unsigned index = 0; index < count; ++index) {
    if (options[index] != CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) continue;
    if (values[index] == nullptr) return CUDA_ERROR_INVALID_VALUE;
    values[index] = nullptr;
  }
  if (is_refused) return CUDA_ERROR_INVALID_IMAGE;
  return cuLibraryLoadData(reinterpret_cast<CUlibrary*>(module), image, nullptr, nullptr, 0, nullptr, nullptr,
                           0);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}

CUresult cuModuleUnload(CUmodule module) {
  return cuLibraryUnload(reinterpret_cast<CUlibrary>(module));
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return cuLibraryGetKernel(reinterpret_cast<CUkernel*>(function), reinterpret_cast<CUlibrary>(module), name);
}

// cuda.bindings finds every other function through this one, and cuda.core insists that all of them exist.
CUresult cuGetProcAddress(const char* name, void** function, int /*version*/, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* /*status*/) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
  // The real driver does not call dlsym(), so a hook of that must have no effect on these.
  const std::string_view asked = name;
  if (asked == "cuGetProcAddress") *function = reinterpret_cast<void*>(cuGetProcAddress);
  if (asked == "cuLibraryLoadData") *function = reinterpret_cast<void*>(cuLibraryLoadData);
  if (asked == "cuModuleLoadData") *function = reinterpret_cast<void*>(cuModuleLoadData);
  if (asked == "cuModuleLoadDataEx") *function = reinterpret_cast<void*>(cuModuleLoadDataEx);
  if (*function == nullptr) *function = reinterpret_cast<void*>(not_supported);
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
