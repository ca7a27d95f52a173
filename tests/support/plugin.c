/* A plug-in that is linked to NVRTC, as an extension module of Python may be. */

#include <nvrtc.h>

#ifdef USES_NEWER_NVRTC
/* NOLINTBEGIN(readability-identifier-naming) */
nvrtcResult nvrtcGetNewerSize(nvrtcProgram program, size_t* size);
#define nvrtcGetPTXSize nvrtcGetNewerSize
/* NOLINTEND(readability-identifier-naming) */
#endif

/* Returns the size of the PTX, or zero. */
size_t compile(void) {
  nvrtcProgram program = NULL;
  size_t size = 0;
  nvrtcCreateProgram(&program, "__global__ void k() {}", "k.cu", 0, NULL, NULL);
  if (nvrtcCompileProgram(program, 0, NULL) == NVRTC_SUCCESS) nvrtcGetPTXSize(program, &size);
  nvrtcDestroyProgram(&program);
  return size;
}
