/* This file notices that the program which is about to start is nvcc, ptxas, GCC or Clang. libkcache.so then
 * does the program's work and ends the process, or returns so that the program runs untouched. */

#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/preload/forward.h"
#include "client/preload/unseen.h"

/* Each of these lists ends with NULL. */
typedef const char* const Texts[];

static bool has_argument(char** arguments, Texts wanted) {
  for (char** argument = arguments + 1; *argument != NULL; ++argument) {
    for (const char* const* text = wanted; *text != NULL; ++text) {
      if (strcmp(*argument, *text) == 0) return true;
    }
  }
  return false;
}

static bool mentions(char** arguments, Texts parts) {
  for (char** argument = arguments + 1; *argument != NULL; ++argument) {
    for (const char* const* part = parts; *part != NULL; ++part) {
      if (strstr(*argument, *part) != NULL) return true;
    }
  }
  return false;
}

/* The name may have a target before it and a version after it, as x86_64-linux-gnu-g++-12 has. */
static bool is_named(const char* name, Texts compilers) {
  for (const char* const* compiler = compilers; *compiler != NULL; ++compiler) {
    for (const char* at = strstr(name, *compiler); at != NULL; at = strstr(at + 1, *compiler)) {
      const char* rest = at + strlen(*compiler);
      if ((at == name || at[-1] == '-') && rest[strspn(rest, "-.0123456789")] == '\0') return true;
    }
  }
  return false;
}

/* Returns NULL for any other program. A script may have taken nvcc's name, and start it as nvcc.real. */
static const char* tool_named(const char* name) {
  if (strncmp(name, "nvcc", 4) == 0 && strchr(".-_", name[4]) != NULL) return "nvcc";
  if (strcmp(name, "ptxas") == 0 || strcmp(name, "ptxas-blackwell") == 0) return "ptxas";
  if (is_named(name, (Texts){"clang", "clang++", NULL})) return "clang";
  return is_named(name, (Texts){"gcc", "g++", "cc", "c++", NULL}) ? "gcc" : NULL;
}

/* The file decides, because "c++" may be Clang, and ccache is started through a link with a compiler's name.
 * ccache then starts the real one, if it misses. */
static const char* running_tool(const char* started_as) {
  const char* named = tool_named(last_part(started_as));
  if (named == NULL) return NULL;
  char path[PATH_MAX];
  const ssize_t size = readlink("/proc/self/exe", path, sizeof path - 1);
  if (size < 0) return named;
  path[size] = '\0';
  return tool_named(last_part(path));
}

static bool only_asks(char** arguments) {
  return arguments[1] == NULL ||
         has_argument(arguments,
                      (Texts){"--version", "-V", "--help", "-h", "--dryrun", "-dryrun", "--list-gpu-arch",
                              "-arch-ls", "--list-gpu-code", "-code-ls", "--list-version", "-version-ls",
                              "-E", "--preprocess", "-M", "-MM", "-###", "-fsyntax-only", NULL});
}

/* Triton runs these programs for a kernel or a module that is cached as a whole. */
static bool is_ptxas_of_triton(char** arguments) {
  if (strstr(arguments[0], "/triton/backends/") != NULL) return true;
  for (const char* const* name = (Texts){"TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH", NULL};
       *name != NULL; ++name) {
    const char* path = getenv(*name);
    if (path != NULL && strcmp(path, arguments[0]) == 0) return mentions(arguments, (Texts){".ptx.o", NULL});
  }
  return false;
}

static bool is_host_build(char** arguments) {
  /* A stage of nvcc or GCC has one of these variables. That run has been counted as a whole. */
  if (getenv("_NVVM_BRANCH_") != NULL || getenv("COLLECT_GCC_OPTIONS") != NULL) return false;
  if (has_argument(arguments, (Texts){"-cc1", "-cc1as", "-S", NULL})) return false;
  /* Triton's modules are cached by its hook. The others are the trials of Autoconf, CMake and Meson, which
   * take less time than watching them would, and often have random names. */
  if (mentions(arguments, (Texts){"/triton/backends/", "conftest.c", "cmTC_", "meson-private/", NULL}))
    return false;
  for (char** argument = arguments + 1; *argument != NULL; ++argument) {
    if (**argument == '@') return true;
  }
  return has_argument(arguments, (Texts){"-c", "--compile", "-shared", "c-header", "c++-header", "-xc-header",
                                         "-xc++-header", NULL});
}

/* glibc passes the arguments of main() to constructors. musl passes none, so that the parameters hold
 * whatever was in their registers. This tells the two apart without reading through them. */
static bool are_program_arguments(int count, char** arguments, char** environment) {
  return count > 0 &&
         (uintptr_t)environment - (uintptr_t)arguments == ((uintptr_t)count + 1) * sizeof *arguments;
}

__attribute__((constructor)) static void take_over_compiler(int count, char** arguments, char** environment) {
  if (!are_program_arguments(count, arguments, environment)) return;
  const char* tool = running_tool(arguments[0]);
  if (tool == NULL || only_asks(arguments)) return;
  /* A framework's hook stores what this run makes. */
  if (getenv("KCACHE_RUN_FOR_HOOK") != NULL) return;
  if (strcmp(tool, "ptxas") == 0) {
    if (getenv("_NVVM_BRANCH_") != NULL) return;
    if (is_ptxas_of_triton(arguments)) return note_uncovered("Triton", getppid());
  } else if (strcmp(tool, "nvcc") != 0 && !is_host_build(arguments)) {
    return;
  }

  void (*run)(const char*, char**) = (void (*)(const char*, char**))library_function("kcache_run_compiler");
  if (run != NULL) {
    run(tool, arguments);
  } else {
    note_uncovered(tool, 0);
  }
}
