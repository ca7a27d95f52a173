# What the client, the daemon and the worker share. A folder may include only those above it.
add_folder(base ABOVE kcache_options LIBRARIES Found::utfcpp)
add_folder(toml LIBRARIES Found::toml)
add_folder(os APART sandbox_support.cpp LIBRARIES PkgConfig::seccomp ${CMAKE_DL_LIBS})
add_folder(files)
add_folder(binary)
add_folder(request LIBRARIES kcache_nanopb Found::protozero)
add_folder(tools)
add_folder(tools/nvrtc/input LIBRARIES kcache_nanopb)
add_folder(tools/nvrtc/memory)
add_folder(tools/nvrtc LIBRARIES kcache_nanopb)
add_folder(tools/nvjitlink LIBRARIES kcache_nanopb)
add_folder(tools/nvvm LIBRARIES kcache_nanopb)
add_folder(tools/list)
add_library(kcache_common ALIAS ${last_folder})

target_link_libraries(kcache_common_base PUBLIC PkgConfig::nettle Threads::Threads)

# The assertions of toml++, and the assumptions that they become in a release, fail on some malformed files.
target_compile_options(kcache_common_toml PRIVATE -UNDEBUG "-DTOML_ASSERT(condition)=static_cast<void>(0)" -O1)

target_compile_definitions(kcache_common_os PRIVATE KCACHE_BINDIR="${CMAKE_INSTALL_FULL_BINDIR}"
  KCACHE_LIBDIR="${CMAKE_INSTALL_FULL_LIBDIR}" KCACHE_LIBEXECDIR="${CMAKE_INSTALL_FULL_LIBEXECDIR}")
