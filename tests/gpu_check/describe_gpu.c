// Prints the name of the first GPU and the driver's version. If there is none, it says why and exits with 1.

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

#define DRIVER(function) ((__typeof__(&(function)))dlsym(driver, #function))

int main(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == NULL) {
    printf("there is no CUDA driver (%s)\n", dlerror());
    return 1;
  }
  char name[256] = "";
  int version = 0;
  CUresult status = DRIVER(cuInit)(0);
  if (status == CUDA_SUCCESS) status = DRIVER(cuDeviceGetName)(name, sizeof name, 0);
  if (status == CUDA_SUCCESS) status = DRIVER(cuDriverGetVersion)(&version);
  if (status != CUDA_SUCCESS) {
    printf("the CUDA driver finds no GPU (error %d)\n", (int)status);
    return 1;
  }
  printf("%s, with a driver for CUDA %d.%d\n", name, version / 1000, version % 1000 / 10);
  return 0;
}
