# A third tool, which shows that the cache needs no change for one. It has a toolkit and a worker program of its own.
add_outsider(shout LIBRARY SOURCES shout_library.c)
set_target_properties(shout PROPERTIES SOVERSION 13 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/shout")

add_library(shout_tool STATIC shout_tool.cpp)
target_link_libraries(shout_tool PUBLIC kcache_common_tools)
target_compile_options(shout_tool PRIVATE -O0)

add_worker(shout-worker "${PROJECT_BINARY_DIR}/tests" shout_worker.cpp shout_tool.cpp)
add_dependencies(shout_tool shout)
add_dependencies(kcache_fixtures shout-worker)
