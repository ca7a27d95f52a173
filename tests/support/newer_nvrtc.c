/* Stands for a function that a later NVRTC adds. Like one inside NVRTC, it reaches the program without
 * passing through any preloaded library. */

#include <dlfcn.h>
#include <nvrtc.h>

/* NOLINTNEXTLINE(readability-identifier-naming) */
nvrtcResult nvrtcGetNewerSize(nvrtcProgram program, size_t* size) {
  typedef nvrtcResult (*Function)(nvrtcProgram, size_t*);
  return ((Function)dlvsym(dlopen("libnvrtc.so.13", RTLD_LAZY), "nvrtcGetPTXSize", "libnvrtc.so.13"))(program,
                                                                                                      size);
}
