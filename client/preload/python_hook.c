/* This file makes a Python that is about to start load kcache's hook for Triton.
 *
 * It puts the hook's folder first on PYTHONPATH, in this process alone. client/python/sitecustomize.py takes
 * it off again before the program runs. So no script sees a PYTHONPATH other than the one that it has set. */

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/preload/forward.h"

/* This is null unless the program is a Python, or is linked to one. */
extern int python_is_initialized(void) __asm__("Py_IsInitialized")
    __attribute__((weak, visibility("default")));

/* With -E, -I or -S, Python would not run the hook, and so would hand the changed variable to its children.
 */
static bool skips_hook(int count, char** arguments) {
  for (int index = 1; index < count && arguments[index][0] == '-'; ++index) {
    const char* letters = arguments[index] + 1;
    const char next = letters[strspn(letters, "bBdiOPqRsuvx")];
    if (next == 'E' || next == 'I' || next == 'S') return true;
    if (next == 'c' || next == 'm') break;
  }
  return false;
}

static bool find_hook_folder(char folder[PATH_MAX]) {
  static const char name[] = "/kcache-python";
  Dl_info self;
  if (dladdr(name, &self) == 0 || realpath(self.dli_fname, folder) == NULL) return false;
  char* slash = strrchr(folder, '/');
  if ((size_t)(slash - folder) + sizeof name > PATH_MAX) return false;
  memcpy(slash, name, sizeof name);
  return strchr(folder, ':') == NULL && access(folder, X_OK) == 0;
}

__attribute__((constructor)) static void put_hook_on_python_path(int count, char** arguments) {
  /* kcache.enable() loads this library into a Python that is running already. */
  if (python_is_initialized == NULL || python_is_initialized() != 0 || skips_hook(count, arguments)) return;
  char folder[PATH_MAX];
  if (!find_hook_folder(folder)) return;
  const char* earlier = getenv("PYTHONPATH");
  /* A final colon would add the working directory, so a final slash says that the variable was empty. */
  const char* separator = "";
  if (earlier != NULL) separator = earlier[0] == '\0' ? "/" : ":";
  char* list = NULL;
  if (asprintf(&list, "%s%s%s", folder, separator, earlier != NULL ? earlier : "") < 0) return;
  setenv("PYTHONPATH", list, 1);
  free(list);
}
