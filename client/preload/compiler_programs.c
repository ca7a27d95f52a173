/* This file notices that the program which is about to start is nvcc or ptxas. libkcache.so then does the
 * program's work and ends the process, or returns so that the program runs untouched. */

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/preload/forward.h"
#include "client/preload/unseen.h"

static bool only_asks(int count, char** arguments) {
  static const char* const questions[] = {"--version",       "-V",       "--help",          "-h",
                                          "--dryrun",        "-dryrun",  "--list-gpu-arch", "-arch-ls",
                                          "--list-gpu-code", "-code-ls", "--list-version",  "-version-ls"};
  for (int index = 1; index < count; ++index) {
    for (size_t kind = 0; kind < sizeof questions / sizeof *questions; ++kind) {
      if (strcmp(arguments[index], questions[kind]) == 0) return true;
    }
  }
  return count < 2;
}

__attribute__((constructor)) static void take_over_compiler(int count, char** arguments, char** environment) {
  if (!are_program_arguments(count, arguments, environment)) return;
  const char* program = last_part(arguments[0]);
  const bool is_nvcc = strcmp(program, "nvcc") == 0;
  const bool is_ptxas = strcmp(program, "ptxas") == 0 || strcmp(program, "ptxas-blackwell") == 0;
  if ((!is_nvcc && !is_ptxas) || only_asks(count, arguments)) return;
  /* nvcc sets this variable for its stages. That run has been counted as a whole. */
  if (is_ptxas && getenv("_NVVM_BRANCH_") != NULL) return;
  /* Triton runs its own ptxas once for each kernel, and is cached as a whole. */
  if (is_ptxas && strstr(arguments[0], "/triton/backends/") != NULL)
    return note_uncovered("Triton", getppid());

  const char* tool = is_nvcc ? "nvcc" : "ptxas";
  void (*run)(const char*, char**) = (void (*)(const char*, char**))library_function("kcache_run_compiler");
  if (run != NULL) {
    run(tool, arguments);
  } else {
    note_uncovered(tool, 0);
  }
}
