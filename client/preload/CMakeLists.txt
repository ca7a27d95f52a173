add_library(kcache-preload SHARED exports.c forward.c lookups.c)
target_link_libraries(kcache-preload PRIVATE kcache_options)
target_compile_definitions(kcache-preload PRIVATE _GNU_SOURCE)
# Always optimised and never instrumented: dlsym() must end in a jump, and any process may load it.
target_compile_options(kcache-preload PRIVATE -O2 -foptimize-sibling-calls -fno-sanitize=all -fno-lto)
target_link_options(kcache-preload PRIVATE -fno-sanitize=all
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(kcache-preload PROPERTIES
  C_STANDARD 11 C_VISIBILITY_PRESET hidden LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
add_dependencies(kcache-preload kcache)
install(TARGETS kcache-preload)
