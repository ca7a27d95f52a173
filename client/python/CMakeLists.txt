# The module finds the libraries and cachectl through a generated file, which names their folders below the prefix.
file(RELATIVE_PATH lib_from_prefix "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_LIBDIR}")
file(RELATIVE_PATH bin_from_prefix "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_BINDIR}")
set(KCACHE_PYTHON_DIR lib/python3/dist-packages CACHE STRING "The folder below the prefix for the Python module")

# The build tree has a copy of the module too, so PYTHONPATH=build/lib/python3/dist-packages works.
set(KCACHE_BUILT_MODULE "${PROJECT_BINARY_DIR}/lib/python3/dist-packages/kcache" CACHE INTERNAL "")
file(GLOB files CONFIGURE_DEPENDS kcache/*.py kcache/py.typed)
foreach(file IN LISTS files)
  get_filename_component(name "${file}" NAME)
  configure_file("${file}" "${KCACHE_BUILT_MODULE}/${name}" COPYONLY)
endforeach()
configure_file(_layout.py.in "${KCACHE_BUILT_MODULE}/_layout.py" @ONLY)
# The preload library has Python load this folder. Its copy of the module has another name, so that it cannot hide a kcache
# that the program has installed, and no __init__.py, so that importing the hook loads nothing else.
set(hook "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/kcache-python")
configure_file(sitecustomize.py "${hook}/sitecustomize.py" COPYONLY)
foreach(name _arguments _clients _errors _library _names _own_caches _program_errors _supplied _triton _triton_hook
    _triton_keys _triton_leases _triton_settings _triton_values _values)
  configure_file(kcache/${name}.py "${hook}/_kcache_run/${name}.py" COPYONLY)
endforeach()
configure_file(_layout.py.in "${hook}/_kcache_run/_layout.py" @ONLY)
install(DIRECTORY "${hook}" DESTINATION "${CMAKE_INSTALL_LIBDIR}" PATTERN __pycache__ EXCLUDE)

install(DIRECTORY "${KCACHE_BUILT_MODULE}" DESTINATION "${KCACHE_PYTHON_DIR}" PATTERN __pycache__ EXCLUDE)
