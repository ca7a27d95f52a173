cmake_minimum_required(VERSION 3.22)
project(kcache_examples LANGUAGES C CXX)

if(NOT TARGET kcache::kcache)
  find_package(kcache REQUIRED)
endif()

# These two need neither CUDA's headers nor a GPU.
add_executable(example-compile compile.c)
add_executable(example-operators operators.cpp)
target_link_libraries(example-compile PRIVATE kcache::kcache)
target_link_libraries(example-operators PRIVATE kcache::kcache)
set_target_properties(example-compile PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)

# These two allocate device memory, for which they call the driver themselves.
if(TARGET gpu_driver)
  set(driver gpu_driver cuda_headers)
else()
  find_package(CUDAToolkit)
  set(driver CUDA::cuda_driver)
endif()
if(TARGET gpu_driver OR TARGET CUDA::cuda_driver)
  foreach(name scale memo)
    add_executable(example-${name} ${name}.cpp)
    target_link_libraries(example-${name} PRIVATE kcache::kcache ${driver})
  endforeach()
endif()
