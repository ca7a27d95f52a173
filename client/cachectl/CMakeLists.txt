add_executable(cachectl
  compile_command.cpp daemon_commands.cpp main.cpp report.cpp source_file.cpp store_commands.cpp)
target_link_libraries(cachectl PRIVATE kcache_client kcache_protobuf CLI11::CLI11 nlohmann_json::nlohmann_json)
install(TARGETS cachectl)
