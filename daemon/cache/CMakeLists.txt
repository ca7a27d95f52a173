add_library(kcache_cache STATIC
  adoptions.cpp cache.cpp entries.cpp flight.cpp flights.cpp lookup.cpp lookup_cluster.cpp
  lookup_flight.cpp lookup_request.cpp order.cpp precompiled_headers.cpp prefetcher.cpp provenance.cpp
  stat_memo.cpp survey.cpp timeline.cpp)
target_link_libraries(kcache_cache PUBLIC kcache_cluster kcache_compiler kcache_store PRIVATE spdlog::spdlog)
