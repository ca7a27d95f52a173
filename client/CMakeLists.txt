# What runs in a user's process. A folder may include only common/, and those above it.
add_folder(process ABOVE kcache_common)
add_folder(transport LIBRARIES kcache_nanopb Found::nghttp2)
add_folder(toolkit)
add_folder(gpu)
add_folder(core)
add_folder(pool OBJECT)
add_folder(programs OBJECT)
add_folder(library OBJECT LIBRARIES kcache_nanopb)
add_folder(compilers/commands)
add_folder(compilers/watching)
add_folder(compilers OBJECT)
add_folder(intercept OBJECT)
add_folder(cachectl/output ABOVE kcache_client_core)
add_folder(cachectl/manifest ABOVE kcache_client_core)
add_folder(cachectl/daemons)
add_folder(cachectl/run LIBRARIES kcache_client_cachectl_output)
add_folder(cachectl/commands LIBRARIES kcache_client_cachectl_output)

target_include_directories(kcache_client_pool PUBLIC include)
# This is for the memo's few calls of libc. Elsewhere, binding lazily starts a process faster.
set_source_files_properties(library/memo_calls.cpp PROPERTIES COMPILE_OPTIONS -fno-plt)

target_link_libraries(kcache_client_cachectl_output PUBLIC nlohmann_json::nlohmann_json)
target_link_libraries(kcache_client_cachectl_daemons PUBLIC kcache_admin_lite)
# These only read flags and print, and they build much faster so.
foreach(folder output manifest daemons run commands)
  target_compile_options(kcache_client_cachectl_${folder} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

add_subdirectory(library)
add_subdirectory(preload)
add_subdirectory(cachectl)
add_subdirectory(python)
