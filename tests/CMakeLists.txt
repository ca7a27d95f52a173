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

add_executable(kcache-bench bench/benchmark.cpp)
target_link_libraries(kcache-bench PRIVATE kcache_test_support benchmark::benchmark)
