find_package(GTest REQUIRED)
find_package(benchmark REQUIRED)
include(GoogleTest)

set(toolkit_hints "$ENV{CUDA_HOME}" /usr/local/cuda "${PROJECT_SOURCE_DIR}/.cache/cuda-13.0.88")
find_path(CUDA_HEADERS nvJitLink.h HINTS ${toolkit_hints} PATH_SUFFIXES include)
find_library(NVRTC_LIBRARY libnvrtc.so.13 HINTS ${toolkit_hints} PATH_SUFFIXES lib64 lib)
find_library(NVJITLINK_LIBRARY libnvJitLink.so.13 HINTS ${toolkit_hints} PATH_SUFFIXES lib64 lib)
if(NOT CUDA_HEADERS OR NOT NVRTC_LIBRARY OR NOT NVJITLINK_LIBRARY)
  message(WARNING "The tests are left out, as they need a CUDA 13 toolkit. tests/run.sh fetches one.")
  return()
endif()
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE "${CUDA_HEADERS}")

add_subdirectory(support)
add_subdirectory(fuzz)
add_subdirectory(gpu_check)
add_subdirectory(common/tools/shout)
add_subdirectory(../docs/examples examples)

# Tests are not optimised, and several are compiled as one: each of those halves the time that they take to build.
# ALONE is a filter for the tests that start so many processes that any other test would starve beside them.
function(add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 tests "" "ALONE" "SOURCES;LIBRARIES;PROPERTIES")
  add_executable(${name} ${tests_SOURCES})
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
  target_link_libraries(${name} PRIVATE kcache_fixtures GTest::gtest_main ${tests_LIBRARIES})
  set(discovery NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 900 ${tests_PROPERTIES})
  gtest_discover_tests(${name} TEST_FILTER "*-${tests_ALONE}" ${discovery})
  if(tests_ALONE)
    gtest_discover_tests(${name} TEST_FILTER "${tests_ALONE}" ${discovery} RUN_SERIAL ON)
  endif()
endfunction()

# The test files lie in the same folders as the code that they test. They are grouped into programs by what they need.
# ctest starts those with the highest COST first, so that no long test is left to run alone at the end.
add_tests(library-tests
  SOURCES client/library/cancelling_test.cpp client/library/compiling_test.cpp client/library/exiting_test.cpp
    client/library/headers_in_memory_test.cpp client/library/host_test.cpp client/library/launching_test.cpp
    client/library/process_test.cpp client/library/programs_test.cpp client/library/supplied_test.cpp
    client/library/get_and_put_test.cpp
  LIBRARIES kcache cuda_headers
  PROPERTIES ENVIRONMENT "LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/gpu_driver")
# The same tests again, on the machine's own driver.
gtest_discover_tests(library-tests TEST_PREFIX OnRealGpu. TEST_FILTER "Launching.*" DISCOVERY_MODE PRE_TEST)

add_tests(cache-tests
  SOURCES common/tools/shout/shout_test.cpp daemon/cache/build_lookup_test.cpp daemon/cache/cache_test.cpp
    daemon/base/fair_threads_test.cpp daemon/cache/lookup_test.cpp
    daemon/cache/output_difference_test.cpp
    daemon/cache/stat_memo_test.cpp daemon/cluster/reservation_wait_test.cpp daemon/cluster/redis/redis_test.cpp
    daemon/cluster/redis/certificates_test.cpp daemon/cluster/redis/routing_test.cpp
    daemon/cluster/remote_store_test.cpp
    daemon/compile/snapshot_cuts_test.cpp daemon/compile/snapshot_policy_test.cpp daemon/pool/fair_queue_test.cpp
  LIBRARIES kcache_daemon_admin kcache_protobuf shout_tool)
if(KCACHE_SANITIZE STREQUAL "thread")
  return()
endif()

add_tests(unit-tests
  SOURCES common/base/base_test.cpp common/binary/binary_test.cpp common/files/files_test.cpp
    common/request/kernel_symbols_test.cpp common/request/output_format_test.cpp common/toml/toml_test.cpp
    common/tools/nvrtc/planning_test.cpp daemon/base/capacity_test.cpp
    daemon/store/migration_test.cpp daemon/store/store_model_test.cpp daemon/store/store_test.cpp fuzz/seeds_test.cpp
  LIBRARIES kcache_fuzz_targets cuda_headers)
# Only the newest release's calculator of occupancy knows every architecture. tests/run.sh fetches it.
target_include_directories(unit-tests SYSTEM BEFORE PRIVATE "${PROJECT_SOURCE_DIR}/.cache/occupancy/nvidia/cu13/include")

add_tests(e2e-tests
  SOURCES client/cachectl/cachectl_test.cpp client/cachectl/inspection_test.cpp
    client/cachectl/personal_daemon_test.cpp client/cachectl/releases_test.cpp client/cachectl/summary_test.cpp
    client/cachectl/listing_test.cpp client/cachectl/warming_test.cpp
    client/preload/loading_test.cpp client/preload/preload_test.cpp
    common/files/headers_test.cpp common/files/paths_test.cpp common/tools/nvjitlink/links_test.cpp
    common/tools/nvrtc/requests_test.cpp
    daemon/cluster/cluster_test.cpp daemon/compile/joining_test.cpp daemon/compile/snapshots_test.cpp
    daemon/daemon_test.cpp daemon/random_test.cpp daemon/service/limits_test.cpp daemon/service/service_test.cpp
    daemon/service/scopes_test.cpp daemon/service/stock_client_test.cpp daemon/service/users_test.cpp
    daemon/service/event_loop_test.cpp daemon/service/watching_test.cpp
    daemon/store/disk_test.cpp daemon/store/served_bundles_test.cpp
    daemon/toolkits/toolkits_test.cpp daemon/worker/workers_test.cpp
    daemon/cluster/takeover_test.cpp daemon/cluster/redis/tls_test.cpp daemon/cluster/redis/topology_test.cpp
    packaging/install_test.cpp
  LIBRARIES kcache_grpc kcache_standard_protobuf nlohmann_json::nlohmann_json
  ALONE Soak.*
  PROPERTIES COST 2)

if(NOT KCACHE_SANITIZE)
  # These run NVIDIA's programs and Python with libkcache.so in them, which a sanitiser does not allow.
  add_tests(compiler-tests
    SOURCES client/compilers/nvcc_bypass_test.cpp client/compilers/random_changes_test.cpp client/compilers/nvcc_test.cpp
      client/compilers/gcc_test.cpp client/compilers/generated_sources_test.cpp client/compilers/nvcc_flags_test.cpp
      client/compilers/nvcc_files_test.cpp client/compilers/nvcc_surroundings_test.cpp
      client/preload/nvvm_test.cpp client/preload/ptx_test.cpp client/preload/unknown_functions_test.cpp
    LIBRARIES nlohmann_json::nlohmann_json
    PROPERTIES COST 3)
  add_tests(job-tests
    SOURCES ../client/cachectl/run/clock_estimate.cpp client/cachectl/clock_estimate_test.cpp client/cachectl/miss_causes_test.cpp
      client/cachectl/keep_test.cpp client/cachectl/hidden_compiles_test.cpp client/cachectl/personal_store_test.cpp
      client/cachectl/refresh_test.cpp daemon/store/second_release_test.cpp
      client/cachectl/run_trace_test.cpp support/process_test.cpp
    LIBRARIES nlohmann_json::nlohmann_json)
  # These search the C library's heap, which a sanitiser replaces.
  add_tests(heap-tests
    SOURCES common/os/heap_test.cpp common/tools/nvrtc/compiler_heap_test.cpp
      common/tools/nvrtc/program_name_copies_test.cpp)
  add_test(NAME IncludeCheck.FailsOnEachKindOfFault COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check_includes_test.sh")
  add_test(NAME PreloadedProgram.GetsEveryCallOfTheDriverThrough COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/toolkits/calls.py"
    "${PROJECT_BINARY_DIR}" --declared "${CUDA_HEADERS}/cuda.h")
  foreach(suite bucket bundles credentials faults folder keeping processors)
    add_test(NAME Sharing.${suite} COMMAND python3 -B -m unittest test_${suite}
      WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/daemon/cluster/sharing")
    set_tests_properties(Sharing.${suite} PROPERTIES COST 4 TIMEOUT 600 ENVIRONMENT "KCACHE_BUILD=${PROJECT_BINARY_DIR}")
  endforeach()
  # The oldest release, the default one and the newest. tests/toolkits/run.sh takes all.
  foreach(release 12.0 13.0 13.5)
    add_test(NAME ToolkitMatrix.${release} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/toolkits/run.sh" ${release})
    set_tests_properties(ToolkitMatrix.${release} PROPERTIES COST 4 TIMEOUT 600
      ENVIRONMENT "KCACHE_BUILD=${PROJECT_BINARY_DIR}")
  endforeach()
  add_executable(kcache-bench
    bench/cluster.cpp bench/cmake_builds.cpp bench/compilers.cpp bench/compiling.cpp bench/growth.cpp
    bench/keeping.cpp bench/library.cpp bench/load.cpp
    bench/main.cpp bench/misses.cpp bench/other_users.cpp bench/store.cpp bench/supplied.cpp)
  target_compile_options(kcache-bench PRIVATE -O1)
  set_target_properties(kcache-bench PROPERTIES UNITY_BUILD ON)
  target_link_libraries(kcache-bench PRIVATE kcache_test_support kcache kcache_daemon_store benchmark::benchmark
    nlohmann_json::nlohmann_json)
endif()
