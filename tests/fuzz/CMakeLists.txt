add_library(kcache_fuzz_targets STATIC targets.cpp)
target_link_libraries(kcache_fuzz_targets PUBLIC kcache_client_cachectl_manifest kcache_daemon_pool)

# With the preset "fuzz": one libFuzzer program, whose target is named by $KCACHE_FUZZ_TARGET.
add_library(kcache_fuzz_entry OBJECT entry.cpp)
target_link_libraries(kcache_fuzz_entry PUBLIC kcache_fuzz_targets)
if(KCACHE_SANITIZE MATCHES "fuzzer")
  add_executable(kcache-fuzz)
  target_link_libraries(kcache-fuzz PRIVATE kcache_fuzz_entry)
  target_link_options(kcache-fuzz PRIVATE -fsanitize=fuzzer)
endif()
