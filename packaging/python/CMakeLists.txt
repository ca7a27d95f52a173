# What a wheel holds. pip installs its data in the environment's prefix. The programs count as data too, so that their
# paths to the libraries are right inside the wheel as well, which is where auditwheel follows them.
set(for_wheel COMPONENT wheel EXCLUDE_FROM_ALL)
set(private "${SKBUILD_DATA_DIR}/${CMAKE_INSTALL_LIBDIR}")
install(TARGETS cachectl kcached DESTINATION "${SKBUILD_DATA_DIR}/bin" ${for_wheel})
install(TARGETS kcache-worker kcache-preload kcache-ptx kcache-stage DESTINATION "${private}" ${for_wheel})
# A wheel cannot hold symbolic links, so the library is installed under its soname alone.
install(PROGRAMS $<TARGET_FILE:kcache> DESTINATION "${private}" RENAME libkcache.so.1 ${for_wheel})
install(DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/kcache-headers" DESTINATION "${private}" ${for_wheel})
install(DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/kcache-python" DESTINATION "${private}" ${for_wheel}
  PATTERN __pycache__ EXCLUDE)
install(DIRECTORY "${KCACHE_BUILT_MODULE}" DESTINATION "${SKBUILD_PLATLIB_DIR}" ${for_wheel} PATTERN __pycache__ EXCLUDE)
install(FILES ../../LICENSE DESTINATION "${SKBUILD_METADATA_DIR}/licenses" ${for_wheel})
