# The daemon. A folder may include only common/, and those above it.
add_folder(base ABOVE kcache_common)
add_folder(store APART database.cpp store_directory.cpp LIBRARIES Found::rocksdb spdlog::spdlog)
add_folder(toolkits LIBRARIES spdlog::spdlog)
add_folder(pool)
add_folder(cluster LIBRARIES spdlog::spdlog)
add_folder(cluster/tls LIBRARIES PkgConfig::openssl)
add_folder(cluster/redis LIBRARIES PkgConfig::hiredis PkgConfig::openssl)
add_folder(cluster/objects)
add_folder(cluster/folder)
add_folder(cluster/s3 LIBRARIES PkgConfig::curl PkgConfig::openssl nlohmann_json::nlohmann_json)
add_folder(cluster/back_ends)
add_folder(compile LIBRARIES spdlog::spdlog)
add_folder(search)
add_folder(cache)
add_folder(admin LIBRARIES kcache_protobuf)
add_folder(sessions LIBRARIES kcache_protobuf spdlog::spdlog)
add_folder(service LIBRARIES kcache_grpc kcache_standard_protobuf PkgConfig::prometheus spdlog::spdlog)
# The worker is a program of its own, and may include only common/. Its hooks replace functions of the C library, so
# the compiler must not see them beside their callers.
add_folder(worker ABOVE kcache_common OBJECT APART hooks.cpp LIBRARIES PkgConfig::seccomp)

add_subdirectory(worker)

# The distribution's gRPC and RocksDB would drown the thread sanitiser in false reports.
if(KCACHE_SANITIZE STREQUAL "thread")
  set_target_properties(kcache_daemon_sessions kcache_daemon_service PROPERTIES EXCLUDE_FROM_ALL ON)
  take_from_plain_build(kcached bin/kcached)
  add_dependencies(kcached kcache-worker)
  return()
endif()

add_executable(kcached command_line.cpp daemon.cpp systemd.cpp)
target_link_libraries(kcached PRIVATE kcache_daemon_service CLI11::CLI11 Found::systemd spdlog::spdlog)
# These files only start and stop the daemon, and they build much faster so.
set_target_properties(kcached PROPERTIES UNITY_BUILD ON)
target_compile_options(kcached PRIVATE $<$<CONFIG:Release>:-O1>)
add_dependencies(kcached kcache-worker)
install(TARGETS kcached)
