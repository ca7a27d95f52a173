/* The stand-ins for NVRTC share these functions, which say that they are CUDA 13.0 and know only sm_90. */

/* NOLINTBEGIN(readability-identifier-naming) */
int nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 0;
  return 0;
}

int nvrtcGetNumSupportedArchs(int* count) {
  *count = 1;
  return 0;
}

int nvrtcGetSupportedArchs(int* archs) {
  *archs = 90;
  return 0;
}
/* NOLINTEND(readability-identifier-naming) */
