add_library(kcache_client STATIC
  cache_client.cpp driver.cpp endpoints.cpp exchange.cpp grpc_connection.cpp item_stream.cpp personal_daemon.cpp
  process_context.cpp wire_decoding.cpp wire_encoding.cpp)
target_link_libraries(kcache_client PUBLIC kcache_common PRIVATE kcache_nanopb PkgConfig::nghttp2)

add_subdirectory(cachectl)
