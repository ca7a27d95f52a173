/* call-sequences FIRST COUNT: a C program that is linked to NVRTC and nvJitLink. For each seed it makes calls
 * at random, many of them wrong, and prints all that they give. Seed 0 makes one compile and one link as they
 * should be. */

#include <nvJitLink.h>
#include <nvrtc.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static unsigned state;

static unsigned pick(unsigned count) {
  state = state * 1103515245U + 12345U;
  return (state >> 16) % count;
}

#define ONE_OF(choices) ((choices)[pick(sizeof(choices) / sizeof *(choices))])
#define MOSTLY(pointer) (pick(12) != 0 ? (pointer) : NULL)

static char buffer[1 << 20];

static void print_bytes(const char* what, int size_status, size_t size, int status) {
  unsigned sum = 0;
  for (size_t at = 0; at < size + 8 && at < sizeof buffer; ++at) sum = sum * 31 + (unsigned char)buffer[at];
  printf("%s: %d, %zu bytes, %d, %x\n", what, size_status, size, status, sum);
}

#define PRINT_OUTPUT(handle, getter, maybe)                                        \
  do {                                                                             \
    size_t size = 7;                                                               \
    memset(buffer, 'x', sizeof buffer);                                            \
    const int size_status = getter##Size(handle, maybe(&size));                    \
    print_bytes(#getter, size_status, size, getter(handle, (void*)maybe(buffer))); \
  } while (0)
#define ALWAYS(pointer) (pointer)

static const char kernel[] =
    "#include \"n.h\"\ntemplate <int V> __global__ void k(int* out) { *out = V + N; }\nextern \"C\" "
    "__global__ void c() {}\n";
static const char ptx[] = ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry first() { ret; }\n";
static const char other_ptx[] =
    ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry second() { ret; }\n";
static const char* header = "#define N 1\n";
static const char* header_name = "n.h";

static int never_cancel(void* payload, void* reserved) {
  (void)payload;
  (void)reserved;
  return 0;
}

static void use_nvrtc(void) {
  const char* sources[] = {kernel, kernel, "__global__ void w() { int unused; }", "nonsense", ""};
  const char* names[] = {"k.cu", NULL, ""};
  const char* expressions[] = {"k<1>", "k<1>", "k<2>", "missing", NULL};
  const char* options[][2] = {{"-arch=sm_90", "-O3"},      {"-arch=sm_90", "-DX"},   {"-arch=sm_90", "-DX"},
                              {"-arch=compute_80", "-DX"}, {"-arch=sm_90", "-dlto"}, {"-DX", "-DY"},
                              {"-arch=sm_91", "-DX"}};
  nvrtcProgram program = NULL;
  const char* source = ONE_OF(sources);
  printf("create: %d\n", nvrtcCreateProgram(&program, source, ONE_OF(names), 1, &header, &header_name));
  for (unsigned step = 0, compile_at = pick(3); step < 10; ++step) {
    const char* lowered = "none";
    nvrtcProgram handle = MOSTLY(program);
    const unsigned choice = step == compile_at ? 0 : pick(step < compile_at ? 4 : 24) + 1;
    if (choice == 0 || choice == 5) {
      const char** list = ONE_OF(options);
      printf("compile: %d\n", nvrtcCompileProgram(handle, 2, list));
    } else if (choice <= 2) {
      printf("add: %d\n", nvrtcAddNameExpression(handle, ONE_OF(expressions)));
    } else if (choice == 3 || choice > 21) {
      const char* expression = ONE_OF(expressions);
      const int status = nvrtcGetLoweredName(handle, expression, MOSTLY(&lowered));
      printf("lowered: %d, %s\n", status, lowered);
    } else if (choice == 4 && pick(4) == 0) {
      printf("callback: %d\n", nvrtcSetFlowCallback(handle, never_cancel, NULL));
    } else if (choice == 6) {
      printf("pch: %d\n", nvrtcGetPCHCreateStatus(handle));
    } else if (choice < 11) {
      PRINT_OUTPUT(handle, nvrtcGetProgramLog, MOSTLY);
    } else if (choice < 15) {
      PRINT_OUTPUT(handle, nvrtcGetCUBIN, MOSTLY);
    } else if (choice < 19) {
      PRINT_OUTPUT(handle, nvrtcGetPTX, MOSTLY);
    } else if (choice < 21) {
      /* LTO-IR is not the same twice. */
      size_t size = 7;
      const int status = nvrtcGetLTOIRSize(handle, &size);
      printf("LTO-IR: %d, %d\n", status, size > 7);
    } else {
      PRINT_OUTPUT(handle, nvrtcGetOptiXIR, MOSTLY);
    }
  }
  printf("destroy: %d\n", nvrtcDestroyProgram(MOSTLY(&program)));
}

static void use_nvjitlink(void) {
  const char* options[] = {"-arch=sm_90", "-arch=sm_90", "-arch=sm_80", "-nonsense"};
  const char* inputs[] = {ptx, ptx, other_ptx, other_ptx, "garbage", NULL};
  nvJitLinkHandle link = NULL;
  const int status = nvJitLinkCreate(&link, 1, &ONE_OF(options));
  printf("create: %d\n", status);
  for (unsigned step = 0, complete_at = pick(3); step < 7 && status == 0; ++step) {
    const unsigned choice = step == complete_at ? 0 : step < complete_at && pick(6) != 0 ? 1 : pick(12);
    if (choice == 0) {
      printf("complete: %d\n", nvJitLinkComplete(link));
    } else if (choice == 1) {
      const char* input = ONE_OF(inputs);
      printf("add: %d\n", nvJitLinkAddData(link, NVJITLINK_INPUT_PTX, input,
                                           input != NULL ? strlen(input) + 1 : 1, MOSTLY("input")));
    } else if (choice < 7) {
      PRINT_OUTPUT(link, nvJitLinkGetLinkedCubin, ALWAYS);
    } else if (choice < 8) {
      PRINT_OUTPUT(link, nvJitLinkGetLinkedPtx, ALWAYS);
    } else if (choice < 10) {
      PRINT_OUTPUT(link, nvJitLinkGetErrorLog, ALWAYS);
    } else {
      PRINT_OUTPUT(link, nvJitLinkGetInfoLog, ALWAYS);
    }
  }
  printf("destroy: %d\n", nvJitLinkDestroy(&link));
}

static void use_both_properly(void) {
  const char* option = "-arch=sm_90";
  const char* lowered = "none";
  nvrtcProgram program = NULL;
  nvrtcCreateProgram(&program, kernel, "k.cu", 1, &header, &header_name);
  nvrtcAddNameExpression(program, "k<3>");
  printf("compile: %d\n", nvrtcCompileProgram(program, 1, &option));
  nvrtcGetLoweredName(program, "k<3>", &lowered);
  puts(lowered);
  PRINT_OUTPUT(program, nvrtcGetCUBIN, ALWAYS);
  PRINT_OUTPUT(program, nvrtcGetPTX, ALWAYS);
  nvrtcDestroyProgram(&program);

  nvJitLinkHandle link = NULL;
  nvJitLinkCreate(&link, 1, &option);
  nvJitLinkAddData(link, NVJITLINK_INPUT_PTX, buffer, strlen(buffer) + 1, "k.ptx");
  printf("complete: %d\n", nvJitLinkComplete(link));
  PRINT_OUTPUT(link, nvJitLinkGetLinkedCubin, ALWAYS);
  nvJitLinkDestroy(&link);
}

/* Each seed has a process of its own, as the real libraries crash on some sequences. */
int main(int argc, char** argv) {
  if (argc != 3) return 2;
  setvbuf(stdout, NULL, _IOLBF, 0);
  const unsigned first = (unsigned)strtoul(argv[1], NULL, 10);
  for (unsigned seed = first; seed < first + strtoul(argv[2], NULL, 10); ++seed) {
    if (fork() == 0) {
      state = seed * 2654435761U;
      seed == 0 ? use_both_properly() : seed % 3 != 0 ? use_nvrtc() : use_nvjitlink();
      _exit(0);
    }
    int status = 0;
    wait(&status);
    printf("seed %u ended with %d\n", seed, status);
  }
  return 0;
}
