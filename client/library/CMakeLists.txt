include(CMakePackageConfigHelpers)

add_library(kcache SHARED)
add_library(kcache::kcache ALIAS kcache)
target_include_directories(kcache PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/client/include>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_libraries(kcache PRIVATE
  kcache_client_pool kcache_client_programs kcache_client_library kcache_client_compilers kcache_client_intercept)
# The library has its own copy of the C++ runtime and exports none of it. It is never unloaded, because it may
# have a thread running.
target_link_options(kcache PRIVATE ${KCACHE_STATIC_RUNTIME}
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:--exclude-libs,ALL
  LINKER:-z,nodelete,-Bsymbolic-functions)
set_target_properties(kcache PROPERTIES
  VERSION "1.${PROJECT_VERSION_MINOR}.${PROJECT_VERSION_PATCH}" SOVERSION 1
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

add_subdirectory(standard_headers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/kcache")
install(TARGETS kcache EXPORT kcache)
install(DIRECTORY ../include/kcache TYPE INCLUDE)
install(EXPORT kcache FILE kcache-targets.cmake NAMESPACE kcache:: DESTINATION "${package_dir}")
# Every later release serves a program that was written against an earlier one.
write_basic_package_version_file(kcache-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES kcache-config.cmake "${CMAKE_CURRENT_BINARY_DIR}/kcache-config-version.cmake"
  DESTINATION "${package_dir}")

file(RELATIVE_PATH prefix_from_pkgconfig "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
file(RELATIVE_PATH include_from_prefix "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(kcache.pc.in kcache.pc @ONLY)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/kcache.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
