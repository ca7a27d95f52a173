add_library(kcache_cache STATIC
  cache.cpp entries.cpp flight.cpp flights.cpp lookup.cpp prefetcher.cpp stat_memo.cpp survey.cpp)
target_link_libraries(kcache_cache PUBLIC kcache_compiler kcache_store PRIVATE spdlog::spdlog)
