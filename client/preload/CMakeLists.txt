# The libraries that are preloaded into other people's programs. They need only the C library.
function(add_preloaded name)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE)
  # They are always optimised, because dlsym() must end in a jump. They are never instrumented, because any
  # process may load them. They are never fortified, because musl lacks the functions that that would call.
  target_compile_options(${name} PRIVATE -O2 -U_FORTIFY_SOURCE -foptimize-sibling-calls -fno-lto -fno-semantic-interposition
    -Wall -Wextra $<$<BOOL:${KCACHE_WERROR}>:-Werror>)
  # There, the stack protector needs glibc's dynamic linker and GCC's atomics need __getauxval(). musl has neither.
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
    target_compile_options(${name} PRIVATE -fno-stack-protector -mno-outline-atomics)
  endif()
  target_link_options(${name} PRIVATE LINKER:--as-needed)
  # Before glibc 2.34, dlopen() is in libdl. The references to it are weak, so the linker would leave that library out.
  target_link_libraries(${name} PRIVATE -Wl,--no-as-needed -l:libdl.so.2)
  set_target_properties(${name} PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden UNITY_BUILD OFF)
  install(TARGETS ${name})
endfunction()

function(use_version_script name script)
  target_link_options(${name} PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${script}")
  set_target_properties(${name} PROPERTIES LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/${script}")
endfunction()

add_preloaded(kcache-preload compiler_programs.c exports.c forward.c lookups.c python_hook.c unseen.c)
use_version_script(kcache-preload exports.map)
add_preloaded(kcache-ptx driver_exports.c)
use_version_script(kcache-ptx driver_exports.map)
add_preloaded(kcache-stage stage_reports.c)
add_dependencies(kcache-preload kcache kcache-ptx kcache-stage)
