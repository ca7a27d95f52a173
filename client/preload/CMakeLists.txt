add_library(kcache-preload SHARED exports.c forward.c lookups.c python_hook.c unseen.c)
target_include_directories(kcache-preload PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_definitions(kcache-preload PRIVATE _GNU_SOURCE)
# The library is always optimised, because dlsym() must end in a jump. It is never instrumented, because any
# process may load it.
target_compile_options(kcache-preload PRIVATE -O2 -foptimize-sibling-calls -fno-lto -fno-semantic-interposition
  -Wall -Wextra $<$<BOOL:${KCACHE_WERROR}>:-Werror>)
target_link_options(kcache-preload PRIVATE
  "LINKER:--as-needed,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
# Before glibc 2.34, dlopen() is in libdl. The references to it are weak, so the linker would leave that library out.
target_link_libraries(kcache-preload PRIVATE -Wl,--no-as-needed -l:libdl.so.2)
set_target_properties(kcache-preload PROPERTIES
  C_STANDARD 11 C_VISIBILITY_PRESET hidden UNITY_BUILD OFF
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
add_dependencies(kcache-preload kcache)
install(TARGETS kcache-preload)
