add_executable(cachectl main.cpp)
target_link_libraries(cachectl PRIVATE kcache_client_cachectl_commands CLI11::CLI11)
# A static runtime halves the time that cachectl takes to start, which matters when every rank of a job runs it.
target_link_options(cachectl PRIVATE ${KCACHE_STATIC_RUNTIME})
target_compile_options(cachectl PRIVATE $<$<CONFIG:Release>:-O1>)
add_dependencies(cachectl kcache-preload)
install(TARGETS cachectl)
