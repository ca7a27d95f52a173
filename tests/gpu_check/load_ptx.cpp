// load-ptx linked|dlsym|address FUNCTION FILE [OPTION=VALUE]...
//
// Finds the driver's FUNCTION in one of three ways, loads the file with it under these JIT options, and
// launches the kernel "store". On a GPU it prints the number that the kernel has stored. On the stand-in
// driver it prints the architecture of the code that was launched.

#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "tests/support/gpu_driver.h"

namespace {

void check(CUresult status) {
  if (status == CUDA_SUCCESS) return;
  std::printf("CUDA error %d\n", static_cast<int>(status));
  std::exit(1);
}

template <typename Function>
Function* find(const std::string& way, const char* name, Function* linked) {
  void* found = reinterpret_cast<void*>(linked);
  if (way == "dlsym") found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (way == "address") {
    // The CUDA runtime also asks the driver for cuGetProcAddress() itself first.
    check(cuGetProcAddress("cuGetProcAddress", &found, CUDA_VERSION, 0, nullptr));
    check(reinterpret_cast<decltype(&cuGetProcAddress)>(found)(name, &found, CUDA_VERSION, 0, nullptr));
  }
  return reinterpret_cast<Function*>(found);
}

CUfunction load_kernel(const std::string& way, const std::string& function, const std::string& image,
                       std::vector<CUjit_option> options, std::vector<void*> values) {
  const auto count = static_cast<unsigned>(options.size());
  CUfunction kernel = nullptr;
  if (function == "cuLibraryLoadData") {
    CUlibrary library = nullptr;
    check(find(way, "cuLibraryLoadData", cuLibraryLoadData)(&library, image.c_str(), options.data(),
                                                            values.data(), count, nullptr, nullptr, 0));
    check(cuLibraryGetKernel(reinterpret_cast<CUkernel*>(&kernel), library, "store"));
    return kernel;
  }
  CUmodule module = nullptr;
  check(function == "cuModuleLoadData"
            ? find(way, "cuModuleLoadData", cuModuleLoadData)(&module, image.c_str())
            : find(way, "cuModuleLoadDataEx", cuModuleLoadDataEx)(&module, image.c_str(), count,
                                                                  options.data(), values.data()));
  check(cuModuleGetFunction(&kernel, module, "store"));
  return kernel;
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 4) return 2;
  std::vector<CUjit_option> options;
  std::vector<void*> values;
  for (int index = 4; index < count; ++index) {
    char* equals = nullptr;
    options.push_back(static_cast<CUjit_option>(std::strtol(arguments[index], &equals, 10)));
    values.push_back(
        reinterpret_cast<void*>(std::strtoul(equals + 1, nullptr, 10)));  // NOLINT(performance-no-int-to-ptr)
  }
  std::ifstream file(arguments[3]);
  const std::string image(std::istreambuf_iterator<char>(file), {});

  CUcontext context = nullptr;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
  CUfunction kernel = load_kernel(arguments[1], arguments[2], image, options, values);
  int stored = 0;
  CUdeviceptr place = 0;
  void* parameters[] = {&place};
  check(cuMemAlloc(&place, sizeof stored));
  check(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters, nullptr));
  check(cuMemcpyDtoH(&stored, place, sizeof stored));

  if (void* last_launch = dlsym(RTLD_DEFAULT, "stand_in_last_launch")) {
    StandInLaunch launch;
    reinterpret_cast<decltype(&stand_in_last_launch)>(last_launch)(&launch);
    std::printf("launched code for sm_%d\n", launch.code_arch);
  } else {
    std::printf("stored %d\n", stored);
  }
}
