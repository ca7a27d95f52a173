add_library(kcache_service STATIC
  administration.cpp doorway.cpp listener.cpp methods.cpp metrics.cpp outbox.cpp peer.cpp purging.cpp quotas.cpp
  reports.cpp server.cpp session.cpp standard_calls.cpp transfers.cpp translation.cpp)
target_link_libraries(kcache_service
  PUBLIC kcache_cache PRIVATE kcache_grpc kcache_standard_protobuf PkgConfig::prometheus)
