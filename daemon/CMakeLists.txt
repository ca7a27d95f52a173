add_library(kcache_daemon_base STATIC settings.cpp task_threads.cpp)
target_link_libraries(kcache_daemon_base PUBLIC kcache_common Threads::Threads)

add_subdirectory(worker)
add_subdirectory(compiler)
add_subdirectory(store)
add_subdirectory(cache)
add_subdirectory(service)

add_executable(kcached command_line.cpp main.cpp)
target_compile_definitions(kcached PRIVATE KCACHE_WORKER_DIR_FROM_BIN="${KCACHE_WORKER_DIR_FROM_BIN}")
target_link_libraries(kcached PRIVATE kcache_service kcache_database CLI11::CLI11 spdlog::spdlog)
add_dependencies(kcached kcache-worker)
install(TARGETS kcached)
