add_library(kcache_worker_messages STATIC messages.cpp)
target_link_libraries(kcache_worker_messages PUBLIC kcache_common)

add_library(kcache_sandbox STATIC call_filter.cpp confinement.cpp daemon_link.cpp sandbox.cpp)
target_link_libraries(kcache_sandbox PUBLIC kcache_worker_messages PRIVATE PkgConfig::seccomp)

# A sanitiser's runtime would not get past the worker's filter.
if(KCACHE_SANITIZE)
  take_from_plain_build(kcache-worker libexec/kcache/kcache-worker)
  return()
endif()

add_executable(kcache-worker hooks.cpp main.cpp remote_files.cpp scratch_files.cpp task.cpp time_watch.cpp)
target_link_libraries(kcache-worker PRIVATE kcache_sandbox)
target_link_options(kcache-worker PRIVATE "LINKER:--dynamic-list=${CMAKE_CURRENT_SOURCE_DIR}/hooks.list")
set_target_properties(kcache-worker PROPERTIES
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/hooks.list"
  RUNTIME_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${KCACHE_WORKER_DIR_FROM_BIN}")
install(TARGETS kcache-worker DESTINATION "${CMAKE_INSTALL_LIBEXECDIR}/kcache")
