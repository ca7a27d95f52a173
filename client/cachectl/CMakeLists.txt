add_executable(cachectl
  compile_command.cpp daemon_commands.cpp main.cpp report.cpp source_file.cpp store_commands.cpp)
target_link_libraries(cachectl PRIVATE kcache_admin_lite kcache_client CLI11::CLI11 nlohmann_json::nlohmann_json)
# It starts in half the time, which counts when every rank of a job runs it.
target_link_options(cachectl PRIVATE -static-libstdc++ -static-libgcc)
install(TARGETS cachectl)
