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
add_subdirectory(../docs/examples examples)

# Tests are not optimised, and several are compiled as one: each of those halves the time that they take to build.
function(add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 tests "" "" "SOURCES;LIBRARIES;PROPERTIES")
  add_executable(${name} ${tests_SOURCES})
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 7)
  target_link_libraries(${name} PRIVATE kcache_fixtures GTest::gtest_main ${tests_LIBRARIES})
  gtest_discover_tests(${name} NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES TIMEOUT 600 ${tests_PROPERTIES})
endfunction()

add_tests(library-tests
  SOURCES library/compiling_test.cpp library/host_test.cpp library/launching_test.cpp library/process_test.cpp
  LIBRARIES kcache cuda_headers
  PROPERTIES ENVIRONMENT "LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/gpu_driver")
# The same tests again, on the machine's own driver.
gtest_discover_tests(library-tests TEST_PREFIX OnRealGpu. TEST_FILTER "Launching.*" DISCOVERY_MODE PRE_TEST)

add_tests(cache-tests SOURCES unit/cache_test.cpp LIBRARIES kcache_cache)
if(KCACHE_SANITIZE STREQUAL "thread")
  return()
endif()

add_tests(unit-tests
  SOURCES unit/common_test.cpp unit/scheduling_test.cpp unit/store_test.cpp unit/store_model_test.cpp
    unit/seeds_test.cpp
  LIBRARIES kcache_cache kcache_database kcache_fuzz_targets cuda_headers)

add_tests(e2e-tests
  SOURCES e2e/cachectl_test.cpp e2e/cluster_test.cpp e2e/daemon_test.cpp e2e/disk_test.cpp e2e/headers_test.cpp
    e2e/inspection_test.cpp e2e/install_test.cpp e2e/joining_test.cpp e2e/limits_test.cpp e2e/links_test.cpp
    e2e/loading_test.cpp e2e/paths_test.cpp e2e/personal_daemon_test.cpp e2e/precompiled_test.cpp
    e2e/preload_test.cpp e2e/random_test.cpp e2e/requests_test.cpp e2e/service_test.cpp e2e/stock_client_test.cpp
    e2e/summary_test.cpp e2e/toolkits_test.cpp e2e/users_test.cpp e2e/warming_test.cpp e2e/workers_test.cpp
  LIBRARIES kcache_grpc nlohmann_json::nlohmann_json)

if(NOT KCACHE_SANITIZE)
  # The oldest release, the default one and the newest. tests/toolkits/run.sh takes all.
  foreach(release 12.0 13.0 13.5)
    add_test(NAME ToolkitMatrix.${release} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/toolkits/run.sh" ${release})
    set_tests_properties(ToolkitMatrix.${release} PROPERTIES TIMEOUT 600 ENVIRONMENT "KCACHE_BUILD=${PROJECT_BINARY_DIR}")
  endforeach()
  add_executable(kcache-bench
    bench/cluster.cpp bench/compiling.cpp bench/library.cpp bench/load.cpp bench/main.cpp bench/store.cpp)
  target_compile_options(kcache-bench PRIVATE -O1)
  target_link_libraries(kcache-bench PRIVATE kcache_test_support kcache kcache_database benchmark::benchmark)
endif()
