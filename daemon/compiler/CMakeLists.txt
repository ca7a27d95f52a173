add_library(kcache_compiler STATIC job.cpp toolkit.cpp toolkits.cpp warm_parent.cpp worker_channel.cpp worker_pool.cpp)
target_link_libraries(kcache_compiler PUBLIC kcache_daemon_base kcache_sandbox PRIVATE spdlog::spdlog)
