add_library(kcache_store STATIC bundle.cpp eviction.cpp records.cpp store.cpp)
target_link_libraries(kcache_store PUBLIC kcache_common)

add_library(kcache_database STATIC database.cpp store_directory.cpp)
target_include_directories(kcache_database SYSTEM PRIVATE "${ROCKSDB_INCLUDE_DIR}")
target_link_libraries(kcache_database PUBLIC kcache_store PRIVATE "${ROCKSDB_LIBRARY}" spdlog::spdlog)
