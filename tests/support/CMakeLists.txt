# The programs and libraries that stand for other people's are never sanitised.
function(add_outsider name)
  cmake_parse_arguments(PARSE_ARGV 1 outsider "LIBRARY" "" "SOURCES;LIBRARIES")
  if(outsider_LIBRARY)
    add_library(${name} SHARED ${outsider_SOURCES})
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  else()
    add_executable(${name} ${outsider_SOURCES})
  endif()
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_definitions(${name} PRIVATE $<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wno-restrict $<$<BOOL:${KCACHE_WERROR}>:-Werror>)
  target_link_libraries(${name} PRIVATE ${outsider_LIBRARIES})
endfunction()

add_outsider(nvrtc-direct SOURCES nvrtc_direct.cpp)
add_outsider(nvrtc-row SOURCES nvrtc_row.cpp)
add_outsider(link-direct SOURCES link_direct.cpp)
add_outsider(call-sequences SOURCES call_sequences.c LIBRARIES cuda_headers "${NVRTC_LIBRARY}" "${NVJITLINK_LIBRARY}")
add_outsider(interposer LIBRARY SOURCES interposer.c)
add_outsider(dlsym_hook LIBRARY SOURCES dlsym_hook.c)
add_outsider(getenv_spy LIBRARY SOURCES getenv_spy.c)
add_outsider(plugin LIBRARY SOURCES plugin.c LIBRARIES cuda_headers "${NVRTC_LIBRARY}")
add_outsider(newer_nvrtc LIBRARY SOURCES newer_nvrtc.c LIBRARIES cuda_headers)
add_outsider(newer_plugin LIBRARY SOURCES plugin.c LIBRARIES cuda_headers newer_nvrtc "${NVRTC_LIBRARY}")
target_compile_definitions(newer_plugin PRIVATE USES_NEWER_NVRTC)
add_outsider(opening_plugin LIBRARY SOURCES opening_plugin.c)
add_outsider(prying_nvrtc LIBRARY SOURCES nvrtc_version.c prying_nvrtc.c)
add_outsider(slow_ending_nvrtc LIBRARY SOURCES nvrtc_version.c slow_ending_nvrtc.c)
add_outsider(gpu_driver LIBRARY SOURCES gpu_driver.cpp gpu_driver_modules.cpp LIBRARIES cuda_headers)
# As in the real driver, a preloaded library cannot take over the calls between its own functions.
target_link_options(gpu_driver PRIVATE LINKER:-Bsymbolic)
set_target_properties(gpu_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/gpu_driver")

add_executable(library-user library_user.cpp)
target_link_libraries(library-user PRIVATE kcache kcache_options PkgConfig::nettle)
set_target_properties(library-user PROPERTIES CXX_STANDARD 17)

add_library(kcache_test_support STATIC
  bad_clients.cpp process.cpp redis_server.cpp scratch.cpp stepped_request.cpp test_bed.cpp)
target_link_libraries(kcache_test_support PUBLIC kcache_client_core PRIVATE kcache_protobuf)
target_compile_options(kcache_test_support PRIVATE -O1)
set_target_properties(kcache_test_support PROPERTIES UNITY_BUILD ON)
target_compile_definitions(kcache_test_support
  PUBLIC KCACHE_CMAKE="${CMAKE_COMMAND}"
  PRIVATE KCACHE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(kcache_test_support
  cachectl call-sequences dlsym_hook getenv_spy gpu_driver interposer kcached library-user link-direct nvrtc-direct
  newer_plugin nvrtc-row opening_plugin plugin prying_nvrtc slow_ending_nvrtc kcache-ptx kcache-stage load-ptx)

add_library(kcache_fixtures STATIC fixtures.cpp)
# Without the checkout's path in __FILE__, ccache serves another checkout too.
target_compile_options(kcache_fixtures PRIVATE -O0 PUBLIC "-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=")
target_link_libraries(kcache_fixtures PUBLIC kcache_test_support GTest::gmock)
