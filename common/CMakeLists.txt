add_library(kcache_common STATIC
  architecture.cpp compile_output.cpp descriptor.cpp digest.cpp file_lock.cpp file_observer.cpp
  include_lines.cpp install_layout.cpp invocation.cpp keys.cpp nvrtc.cpp nvrtc_options.cpp path_map.cpp probe.cpp request.cpp
  result.cpp text.cpp toolkit_files.cpp units.cpp unix_socket.cpp)
target_link_libraries(kcache_common PUBLIC kcache_options PkgConfig::nettle ${CMAKE_DL_LIBS})
