/* A plug-in that opens NVRTC by itself. */

#include <dlfcn.h>
#include <stddef.h>

/* Returns the size of the PTX, or zero. */
size_t compile(void) {
  void* nvrtc = dlopen("libnvrtc.so.13", RTLD_NOW);
  int (*create)(void**, const char*, const char*, int, void*, void*) = dlsym(nvrtc, "nvrtcCreateProgram");
  int (*run)(void*, int, void*) = dlsym(nvrtc, "nvrtcCompileProgram");
  int (*get_size)(void*, size_t*) = dlsym(nvrtc, "nvrtcGetPTXSize");
  void* program = NULL;
  size_t size = 0;
  create(&program, "__global__ void k() {}", "k.cu", 0, NULL, NULL);
  if (run(program, 0, NULL) == 0) get_size(program, &size);
  return size;
}
