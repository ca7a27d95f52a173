cmake_minimum_required(VERSION 3.22)
project(kcache VERSION 0.1.0 DESCRIPTION "A system-wide cache of compiled CUDA kernels" LANGUAGES C CXX)

option(BUILD_TESTING "Build the tests and the benchmark" ON)
option(KCACHE_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(GNUInstallDirs)

# The programs find each other by relative paths, so the build tree is laid out like an installed one.
file(RELATIVE_PATH KCACHE_WORKER_DIR_FROM_BIN
  "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBEXECDIR}/kcache")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Protobuf REQUIRED)
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)
pkg_check_modules(nettle REQUIRED IMPORTED_TARGET nettle)
pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET libnghttp2)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
# Not its pkg-config file, whose flags would lower the C++ standard.
find_library(ROCKSDB_LIBRARY rocksdb REQUIRED)
find_path(ROCKSDB_INCLUDE_DIR rocksdb/db.h REQUIRED)

# What all code written here is built with. Generated code is not.
add_library(kcache_options INTERFACE)
target_include_directories(kcache_options INTERFACE "${PROJECT_SOURCE_DIR}")
target_compile_definitions(kcache_options INTERFACE KCACHE_VERSION="${PROJECT_VERSION}")
# GCC 12 gives false -Wrestrict warnings for std::string's operator+.
target_compile_options(kcache_options INTERFACE -Wall -Wextra $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>
  $<$<BOOL:${KCACHE_WERROR}>:-Werror>)
target_link_options(kcache_options INTERFACE LINKER:--as-needed)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(client)
add_subdirectory(daemon)

install(FILES README.md LICENSE DESTINATION "${CMAKE_INSTALL_DOCDIR}")
install(DIRECTORY docs DESTINATION "${CMAKE_INSTALL_DOCDIR}")

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
