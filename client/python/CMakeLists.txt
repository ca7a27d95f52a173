# The module finds the libraries and cachectl through a generated file, which names their folders below the prefix.
file(RELATIVE_PATH lib_from_prefix "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_LIBDIR}")
file(RELATIVE_PATH bin_from_prefix "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_BINDIR}")
set(KCACHE_PYTHON_DIR lib/python3/dist-packages CACHE STRING "The folder below the prefix for the Python module")

# The build tree has a copy of the module too, so PYTHONPATH=build/lib/python3/dist-packages works.
set(KCACHE_BUILT_MODULE "${PROJECT_BINARY_DIR}/lib/python3/dist-packages/kcache" CACHE INTERNAL "")
# The preload library has Python load this folder. Its copy of the module has another name, so that it cannot hide a kcache
# that the program has installed. Its __init__.py is never run, so importing the hooks loads nothing else.
set(hook "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/kcache-python")
# Otherwise a file that has been renamed would be installed under both names.
file(REMOVE_RECURSE "${KCACHE_BUILT_MODULE}" "${hook}")
configure_file(sitecustomize.py "${hook}/sitecustomize.py" COPYONLY)
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/kcache" kcache/*.py kcache/py.typed)
foreach(copy "${KCACHE_BUILT_MODULE}" "${hook}/_kcache_run")
  foreach(file IN LISTS files)
    configure_file("kcache/${file}" "${copy}/${file}" COPYONLY)
  endforeach()
  configure_file(_layout.py.in "${copy}/_layout.py" @ONLY)
endforeach()
install(DIRECTORY "${hook}" DESTINATION "${CMAKE_INSTALL_LIBDIR}" PATTERN __pycache__ EXCLUDE)

install(DIRECTORY "${KCACHE_BUILT_MODULE}" DESTINATION "${KCACHE_PYTHON_DIR}" PATTERN __pycache__ EXCLUDE)
