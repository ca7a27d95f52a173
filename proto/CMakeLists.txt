# Generated files use the same names for their own ends.
set(CMAKE_UNITY_BUILD OFF)

set(here "${CMAKE_CURRENT_SOURCE_DIR}")
set(out "${CMAKE_CURRENT_BINARY_DIR}")
set(cache "${out}/kcache/v1/cache")
set(admin "${out}/kcache/v1/admin")
set(lite_admin "${out}/lite/kcache/v1/admin")

add_custom_command(
  OUTPUT "${cache}.pb.cc" "${cache}.pb.h" "${cache}.grpc.pb.cc" "${cache}.grpc.pb.h"
         "${admin}.pb.cc" "${admin}.pb.h" "${admin}.nanopb.h"
         "${cache}.nanopb.h" "${lite_admin}.pb.cc" "${lite_admin}.pb.h"
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${out}/lite"
  COMMAND "${CLIENT_PROTOC}" -I. "--cpp_out=lite:${out}/lite" kcache/v1/admin.proto
  COMMAND "${PROTOC}" -I. "--cpp_out=${out}" "--grpc_out=${out}" "--plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}"
          kcache/v1/cache.proto kcache/v1/admin.proto
  COMMAND "${CLIENT_PROTOC}" -I. "--nanopb_out=${out}" "--plugin=protoc-gen-nanopb=${NANOPB_PLUGIN}"
          --nanopb_opt=--extension=.nanopb kcache/v1/cache.proto kcache/v1/admin.proto
  DEPENDS kcache/v1/cache.proto kcache/v1/admin.proto
  WORKING_DIRECTORY "${here}"
  VERBATIM)
# gRPC's own health checking and reflection. Its ready-made services would bring threads that take turns
# with the daemon's event loop, so the daemon serves these itself.
set(health "${out}/grpc/health/v1/health")
set(reflection "${out}/grpc/reflection/v1/reflection")
add_custom_command(
  OUTPUT "${health}.pb.cc" "${health}.pb.h" "${reflection}.pb.cc" "${reflection}.pb.h"
         "${health}.grpc.pb.cc" "${health}.grpc.pb.h"
  COMMAND "${PROTOC}" "-I${GRPC_PROTO_DIR}" "--cpp_out=${out}"
    grpc/health/v1/health.proto grpc/reflection/v1/reflection.proto
  COMMAND "${PROTOC}" "-I${GRPC_PROTO_DIR}" "--grpc_out=${out}" "--plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}"
    grpc/health/v1/health.proto
  VERBATIM)
add_custom_target(kcache_generate DEPENDS "${cache}.pb.cc" "${health}.pb.cc")

function(add_generated_library name)
  add_library(${name} STATIC ${ARGN})
  add_dependencies(${name} kcache_generate)
  target_include_directories(${name} SYSTEM PUBLIC "${out}")
endfunction()

add_generated_library(kcache_protobuf "${cache}.pb.cc" "${admin}.pb.cc")
target_link_libraries(kcache_protobuf PUBLIC PkgConfig::protobuf)
if(KCACHE_SANITIZE STREQUAL "thread")
  # With that macro, protobuf's maps have another layout than in its library. libstdc++ must still know of the sanitiser.
  target_compile_options(kcache_protobuf PUBLIC -U__SANITIZE_THREAD__ -D_GLIBCXX_TSAN=1)
endif()

# For cachectl, which would take milliseconds longer to start with the full runtime.
add_generated_library(kcache_admin_lite "${lite_admin}.pb.cc")
target_include_directories(kcache_admin_lite SYSTEM BEFORE PUBLIC "${out}/lite")
target_include_directories(kcache_admin_lite PUBLIC "${PROTOBUF_LITE_INCLUDE_DIR}")
target_link_libraries(kcache_admin_lite PUBLIC "${PROTOBUF_LITE_LIBRARY}")

add_generated_library(kcache_grpc "${cache}.grpc.pb.cc")
target_link_libraries(kcache_grpc PUBLIC kcache_protobuf PkgConfig::grpc)

add_generated_library(kcache_standard_protobuf "${health}.pb.cc" "${health}.grpc.pb.cc" "${reflection}.pb.cc")
target_link_libraries(kcache_standard_protobuf PUBLIC PkgConfig::protobuf PkgConfig::grpc)

# Only the numbers of fields and enums are taken from nanopb's headers, for FieldWriter and FieldReader.
add_library(kcache_nanopb INTERFACE)
add_dependencies(kcache_nanopb kcache_generate)
target_include_directories(kcache_nanopb SYSTEM INTERFACE "${out}")
target_link_libraries(kcache_nanopb INTERFACE Found::nanopb)

install(DIRECTORY kcache DESTINATION "${CMAKE_INSTALL_DATADIR}/kcache/proto")
