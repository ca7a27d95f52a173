add_library(kcache_cluster STATIC cluster.cpp redis.cpp shared_store.cpp vault.cpp)
target_link_libraries(kcache_cluster PUBLIC kcache_daemon_base kcache_store PRIVATE PkgConfig::hiredis spdlog::spdlog)
