/* This file makes a Python that is about to start run client/python/sitecustomize.py, which installs kcache's
 * hooks.
 *
 * It registers a built-in module of that name, which Python imports as it starts. The environment is not
 * changed, so nothing is left behind in a program that skips that import or never starts its Python. */

#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/preload/forward.h"

/* These are null unless the program is a Python, or is linked to one. */
#define OF_PYTHON(name) __asm__(name) __attribute__((weak, visibility("default")))
extern void* main_interpreter(void) OF_PYTHON("PyInterpreterState_Main");
extern int add_built_in_module(const char* name, void* (*make)(void)) OF_PYTHON("PyImport_AppendInittab");
extern void* build_value(const char* format, ...) OF_PYTHON("Py_BuildValue");
extern void* decode_path(const char* path) OF_PYTHON("PyUnicode_DecodeFSDefault");
extern void* run_text(const char* text, int start, void* globals, void* locals, void* flags)
    OF_PYTHON("PyRun_StringFlags");
extern void* import_module(const char* name) OF_PYTHON("PyImport_ImportModule");
extern void* definition_of(void* module) OF_PYTHON("PyModule_GetDef");
extern void release_object(void* object) OF_PYTHON("Py_DecRef");
/* This is never called. It came with Python 3.9, the oldest that can run the hooks. */
extern void since_3_9(void) OF_PYTHON("PyCMethod_New");

/* Python keeps the pointer to this name. */
static char module_name[] = "sitecustomize";
static char script[PATH_MAX];

/* Python needs a module's definition, whose layout depends on the release, so this borrows one. The script
 * has the module replaced before any of it is run. */
static void* run_script(void) {
  enum { file_input = 257 };
  /* Python finds the earlier entry of this name first, so the module is gone and hides no other. */
  memcpy(module_name, "sys", sizeof "sys");
  void* globals = build_value("{sN}", "__file__", decode_path(script));
  if (globals == NULL) return NULL;
  void* result = run_text(
      "with open(__file__, 'rb') as _file: _text = _file.read()\n"
      "exec(compile(_text, '<kcache>', 'exec'))",
      file_input, globals, globals, NULL);
  release_object(globals);
  if (result == NULL) return NULL;
  release_object(result);
  void* lender = import_module("_abc");
  void* definition = lender != NULL ? definition_of(lender) : NULL;
  release_object(lender);
  return definition;
}

static bool find_script(void) {
  static const char name[] = "/kcache-python/sitecustomize.py";
  Dl_info self;
  if (dladdr(name, &self) == 0 || realpath(self.dli_fname, script) == NULL) return false;
  char* slash = strrchr(script, '/');
  if ((size_t)(slash - script) + sizeof name > PATH_MAX) return false;
  memcpy(slash, name, sizeof name);
  return access(script, R_OK) == 0;
}

__attribute__((constructor)) static void register_python_hook(void) {
  if (since_3_9 == NULL || main_interpreter == NULL || add_built_in_module == NULL || build_value == NULL ||
      decode_path == NULL || run_text == NULL || import_module == NULL || definition_of == NULL ||
      release_object == NULL)
    return;
  /* kcache.enable() loads this library into a Python that is running already. */
  if (main_interpreter() == NULL && find_script()) add_built_in_module(module_name, run_script);
}
