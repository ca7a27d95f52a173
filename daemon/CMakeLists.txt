add_library(kcache_daemon_base STATIC capacity.cpp config_file.cpp settings.cpp task_threads.cpp)
target_link_libraries(kcache_daemon_base PUBLIC kcache_common Threads::Threads PRIVATE kcache_toml)

add_subdirectory(worker)
add_subdirectory(compiler)
add_subdirectory(store)
add_subdirectory(cluster)
add_subdirectory(cache)
add_subdirectory(service)

# The distribution's gRPC and RocksDB would drown the thread sanitiser in false reports.
if(KCACHE_SANITIZE STREQUAL "thread")
  take_from_plain_build(kcached bin/kcached)
  add_dependencies(kcached kcache-worker)
  return()
endif()

add_executable(kcached command_line.cpp daemon.cpp main.cpp systemd.cpp)
target_link_libraries(kcached PRIVATE kcache_service kcache_database CLI11::CLI11 PkgConfig::systemd spdlog::spdlog)
add_dependencies(kcached kcache-worker)
install(TARGETS kcached)
