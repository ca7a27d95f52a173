find_package(GTest REQUIRED)
find_package(benchmark REQUIRED)

add_executable(nvrtc-direct support/nvrtc_direct.cpp)
target_link_libraries(nvrtc-direct PRIVATE kcache_options ${CMAKE_DL_LIBS})

add_library(gpu_driver SHARED support/gpu_driver.cpp)
set_target_properties(gpu_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/gpu_driver")

add_library(kcache_test_support STATIC
  support/process.cpp support/scratch.cpp support/stepped_request.cpp support/test_bed.cpp)
target_link_libraries(kcache_test_support PUBLIC kcache_client PRIVATE kcache_protobuf)
target_compile_definitions(kcache_test_support PRIVATE
  KCACHE_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" KCACHE_KERNELS_DIR="${CMAKE_CURRENT_SOURCE_DIR}/kernels")
add_dependencies(kcache_test_support cachectl kcached nvrtc-direct)

include(GoogleTest)

# Tests are not optimised, which halves the time that they take to build.
function(add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 tests "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${tests_SOURCES})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE kcache_test_support GTest::gmock GTest::gtest_main ${tests_LIBRARIES})
  gtest_discover_tests(${name} NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

add_tests(unit-tests
  SOURCES unit/common_test.cpp unit/scheduling_test.cpp unit/store_test.cpp
  LIBRARIES kcache_cache kcache_database)

add_tests(e2e-tests
  SOURCES support/fixtures.cpp e2e/cachectl_test.cpp e2e/daemon_test.cpp e2e/headers_test.cpp e2e/install_test.cpp
    e2e/joining_test.cpp e2e/paths_test.cpp e2e/requests_test.cpp e2e/toolkits_test.cpp e2e/workers_test.cpp
    e2e/stock_client_test.cpp
  LIBRARIES kcache_grpc nlohmann_json::nlohmann_json)
set_source_files_properties(e2e/install_test.cpp PROPERTIES COMPILE_DEFINITIONS KCACHE_CMAKE="${CMAKE_COMMAND}")

add_executable(kcache-bench bench/benchmark.cpp)
target_link_libraries(kcache-bench PRIVATE kcache_test_support benchmark::benchmark)
