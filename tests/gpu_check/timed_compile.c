// timed-compile LIBNVRTC SOURCE CUBIN [OPTION]...
//
// Compiles SOURCE to the file CUBIN, and prints the microseconds from loading NVRTC to having the code. The
// driver is started before the clock, as a program that launches kernels pays for that in any case.

#include <cuda.h>
#include <dlfcn.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define FUNCTION(library, name) ((__typeof__(&(name)))dlsym(library, #name))

static void require(int condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "timed-compile: cannot %s\n", what);
  exit(1);
}

static long microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void print_log(void* nvrtc, nvrtcProgram program) {
  size_t size = 0;
  FUNCTION(nvrtc, nvrtcGetProgramLogSize)(program, &size);
  char* log = calloc(size + 1, 1);
  FUNCTION(nvrtc, nvrtcGetProgramLog)(program, log);
  fprintf(stderr, "%s\n", log);
  free(log);
}

int main(int argc, char** argv) {
  require(argc >= 4, "run without a library, a source and an output file");
  char* source = NULL;
  size_t size = 0;
  FILE* input = fopen(argv[2], "r");
  require(input != NULL && getdelim(&source, &size, '\0', input) > 0, "read the source");
  fclose(input);
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver != NULL) FUNCTION(driver, cuInit)(0);

  const long start = microseconds();
  void* nvrtc = dlopen(argv[1], RTLD_NOW);
  require(nvrtc != NULL, "load NVRTC");
  nvrtcProgram program = NULL;
  FUNCTION(nvrtc, nvrtcCreateProgram)(&program, source, "kernel.cu", 0, NULL, NULL);
  const char* const* options = (const char* const*)argv + 4;
  const nvrtcResult status = FUNCTION(nvrtc, nvrtcCompileProgram)(program, argc - 4, options);
  if (status != NVRTC_SUCCESS) print_log(nvrtc, program);
  require(status == NVRTC_SUCCESS, "compile");
  FUNCTION(nvrtc, nvrtcGetCUBINSize)(program, &size);
  char* cubin = malloc(size);
  require(FUNCTION(nvrtc, nvrtcGetCUBIN)(program, cubin) == NVRTC_SUCCESS, "get the cubin");
  printf("%ld\n", microseconds() - start);

  FILE* output = fopen(argv[3], "w");
  require(output != NULL && fwrite(cubin, size, 1, output) == 1 && fclose(output) == 0, "write the cubin");
  free(cubin);
  free(source);
  return 0;
}
