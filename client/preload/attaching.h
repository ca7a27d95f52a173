/* A program that has started without the preload library can load it later, as kcache.enable() does in
 * Python. libkcache.so then calls the function below, and points the program's own references at the hooks.
 */
#ifndef KCACHE_PRELOAD_ATTACHING_H
#define KCACHE_PRELOAD_ATTACHING_H

#include <time.h>

struct PreloadHooks {
  void* (*lookup)(void* handle, const char* name);
  char* (*time_text)(const time_t* timer);
  /* Returns what a program should call in place of the function `real`, which may be `real` itself. */
  void* (*replacement_for)(const char* name, void* real);
};

/* This is the type of kcache_preload_attach(). From that call on, `lookup` first calls `before_lookup`. */
typedef const struct PreloadHooks* PreloadAttach(void (*before_lookup)(void));

#endif
