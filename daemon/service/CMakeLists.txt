add_library(kcache_service STATIC
  administration.cpp listener.cpp outbox.cpp peer.cpp quotas.cpp server.cpp session.cpp translation.cpp)
target_link_libraries(kcache_service PUBLIC kcache_cache PRIVATE kcache_grpc)
