cmake_minimum_required(VERSION 3.22)
project(kcache VERSION 0.3.0 DESCRIPTION "A system-wide cache of compiled CUDA kernels" LANGUAGES C CXX)

option(BUILD_TESTING "Build the tests and the benchmark" ON)
option(KCACHE_WERROR "Treat compiler warnings as errors" OFF)
set(KCACHE_SANITIZE "" CACHE STRING "For -fsanitize=, such as address,undefined")
set(KCACHE_PLAIN_BUILD "${PROJECT_SOURCE_DIR}/build" CACHE PATH "Where a sanitised build takes its worker from")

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
file(RELATIVE_PATH KCACHE_LIB_DIR_FROM_BIN "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
get_filename_component(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin/${KCACHE_LIB_DIR_FROM_BIN}" ABSOLUTE)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

include(packaging/dependencies.cmake)

# What all code written here is built with. Generated code is not.
add_library(kcache_options INTERFACE)
target_include_directories(kcache_options INTERFACE "${PROJECT_SOURCE_DIR}")
target_compile_definitions(kcache_options INTERFACE KCACHE_VERSION="${PROJECT_VERSION}")
# GCC 12 gives false -Wrestrict warnings for std::string's operator+.
target_compile_options(kcache_options INTERFACE -Wall -Wextra $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>
  $<$<BOOL:${KCACHE_WERROR}>:-Werror>)
target_compile_options(kcache_options INTERFACE -ffunction-sections -fdata-sections -fno-semantic-interposition)
target_link_options(kcache_options INTERFACE LINKER:--as-needed,--gc-sections)

if(KCACHE_SANITIZE)
  target_compile_options(kcache_options INTERFACE -fsanitize=${KCACHE_SANITIZE} -fno-sanitize-recover=all)
  target_link_options(kcache_options INTERFACE -fsanitize=${KCACHE_SANITIZE})
else()
  set(KCACHE_STATIC_RUNTIME -static-libstdc++ -static-libgcc)
endif()

# A sanitised build has its own copy of a program of the plain build.
function(take_from_plain_build name file)
  add_custom_target(${name} ALL COMMAND "${CMAKE_COMMAND}" -E copy_if_different
    "${KCACHE_PLAIN_BUILD}/${file}" "${PROJECT_BINARY_DIR}/${file}")
endfunction()

# add_folder(FOLDER [ABOVE TARGET] [OBJECT] [APART FILE...] [LIBRARIES LIBRARY...])
#
# Makes a library of a folder's sources, such as kcache_daemon_store of daemon/store. A folder may include only those
# that were added before it, and .ci/check_includes.sh reads these calls to check that. It links to the one just
# before it, unless ABOVE names another target.
#
# The sources are compiled as one, since most of the time goes into headers that they share. Those that are named
# APART are not, so that a program which does not use them need not link their libraries.
function(add_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 given "OBJECT" "ABOVE" "APART;LIBRARIES")
  file(RELATIVE_PATH path "${PROJECT_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}/${folder}")
  string(REPLACE "/" "_" target "kcache/${path}")
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  if(given_OBJECT)
    add_library(${target} OBJECT ${sources})
  else()
    add_library(${target} STATIC ${sources})
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  foreach(file IN LISTS given_APART)
    set_source_files_properties("${folder}/${file}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endforeach()
  if(given_ABOVE)
    set(last_folder ${given_ABOVE})
  endif()
  target_link_libraries(${target} PUBLIC ${last_folder} PRIVATE ${given_LIBRARIES})
  set(last_folder ${target} PARENT_SCOPE)
endfunction()

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(client)
add_subdirectory(daemon)
add_subdirectory(packaging)
add_subdirectory(systemd)

install(FILES README.md LICENSE DESTINATION "${CMAKE_INSTALL_DOCDIR}")
install(DIRECTORY docs DESTINATION "${CMAKE_INSTALL_DOCDIR}")

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
