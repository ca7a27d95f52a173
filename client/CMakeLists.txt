add_library(kcache_client STATIC
  answers.cpp cache_client.cpp driver.cpp driver_version.cpp endpoints.cpp exchange.cpp failure.cpp fork_safety.cpp
  grpc_connection.cpp in_process.cpp item_stream.cpp linking.cpp loaded_toolkit.cpp own_toolkit.cpp
  process_context.cpp run_report.cpp silent_daemons.cpp wire_decoding.cpp wire_encoding.cpp)
target_link_libraries(kcache_client PUBLIC kcache_common PRIVATE kcache_nanopb PkgConfig::nghttp2)

add_subdirectory(library)
add_subdirectory(preload)
add_subdirectory(cachectl)
