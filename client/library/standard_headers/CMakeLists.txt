# These are the standard headers that kernels can include. They are files in an include folder, so that a user's own
# file of the same name comes first.
set(folder "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/kcache-headers")
function(add_standard_headers text)
  foreach(name IN LISTS ARGN)
    file(CONFIGURE OUTPUT "${folder}/${name}" CONTENT "${text}\n" @ONLY)
  endforeach()
endfunction()

foreach(name algorithm cstring kcache_float kcache_math kcache_std kcache_stdint)
  configure_file(${name} "${folder}/${name}" COPYONLY)
endforeach()
add_standard_headers("#include <kcache_float>" cfloat float.h)
add_standard_headers("#include <kcache_math>" cmath math.h)
add_standard_headers("#include <kcache_stdint>" cstdint stdint.h)
add_standard_headers("#include <kcache_std>\n#include <cuda/std/climits>" climits limits.h)
# Older releases of libcu++ lack some of these, and then the compiler names the missing file.
add_standard_headers("#include <kcache_std>\n#include <cuda/std/@name@>"
  array atomic bit bitset cassert chrono complex concepts cstddef cstdlib expected functional initializer_list iterator
  limits mdspan memory numbers numeric optional ranges ratio span string_view tuple type_traits utility variant)
add_standard_headers("namespace std { using ::printf; }" cstdio)
add_standard_headers("// NVRTC itself declares what device code can use of this header."
  assert.h stddef.h stdio.h stdlib.h string.h)

install(DIRECTORY "${folder}" DESTINATION "${CMAKE_INSTALL_LIBDIR}")
