include("${CMAKE_CURRENT_LIST_DIR}/kcache-targets.cmake")

# Only kcache.hpp needs it, and a project may have no C++ at all.
get_property(kcache_languages GLOBAL PROPERTY ENABLED_LANGUAGES)
if("CXX" IN_LIST kcache_languages)
  set_property(TARGET kcache::kcache APPEND PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_17)
endif()
unset(kcache_languages)
