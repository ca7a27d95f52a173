add_library(kcache_common STATIC
  architecture.cpp compile_output.cpp cubin.cpp descriptor.cpp digest.cpp elf_file.cpp file_lock.cpp
  file_observer.cpp include_lines.cpp install_layout.cpp invocation.cpp keys.cpp link_inputs.cpp nvjitlink.cpp
  nvrtc.cpp nvrtc_options.cpp occupancy.cpp path_map.cpp probe.cpp request.cpp result.cpp shared_library.cpp
  source_prefix.cpp text.cpp toolkit_files.cpp units.cpp unix_socket.cpp)
target_link_libraries(kcache_common PUBLIC kcache_options PkgConfig::nettle ${CMAKE_DL_LIBS})
target_compile_definitions(kcache_common PRIVATE KCACHE_BINDIR="${CMAKE_INSTALL_FULL_BINDIR}"
  KCACHE_LIBDIR="${CMAKE_INSTALL_FULL_LIBDIR}" KCACHE_LIBEXECDIR="${CMAKE_INSTALL_FULL_LIBEXECDIR}")

find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)
add_library(kcache_toml STATIC toml_document.cpp)
target_include_directories(kcache_toml SYSTEM PRIVATE "${TOML_INCLUDE_DIR}")
# Its assertions, and the assumptions that they become in a release, fail on some malformed files.
target_compile_options(kcache_toml PRIVATE -UNDEBUG "-DTOML_ASSERT(condition)=static_cast<void>(0)" -O1)
target_link_libraries(kcache_toml PUBLIC kcache_common)
