add_library(kcache_manifest STATIC manifest_reading.cpp manifest_writing.cpp source_file.cpp)
target_link_libraries(kcache_manifest PUBLIC kcache_client PRIVATE kcache_toml)

add_executable(cachectl
  compile_command.cpp daemon_commands.cpp doctor_command.cpp entry_commands.cpp main.cpp personal_daemon.cpp
  personal_store.cpp report.cpp run_command.cpp run_summary.cpp store_commands.cpp supervisor.cpp
  toolkit_commands.cpp warm_command.cpp)
target_link_libraries(cachectl PRIVATE
  kcache_admin_lite kcache_manifest CLI11::CLI11 nlohmann_json::nlohmann_json Threads::Threads)
# It starts in half the time, which counts when every rank of a job runs it.
target_link_options(cachectl PRIVATE ${KCACHE_STATIC_RUNTIME})
# These files only read flags and print, and they build much faster so.
target_compile_options(cachectl PRIVATE $<$<CONFIG:Release>:-O1>)
add_dependencies(cachectl kcache-preload)
install(TARGETS cachectl)
