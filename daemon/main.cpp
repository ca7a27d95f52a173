#include <spdlog/spdlog.h>

#include <cstdlib>

#include "common/base/text.hpp"
#include "daemon/daemon.hpp"
#include "daemon/systemd.hpp"

int main(int argc, char** argv) {
  using namespace kcache::core;
  const auto parsed = parse_command_line(argc, argv);
  const auto* command_line = std::get_if<CommandLine>(&parsed);
  if (command_line == nullptr) return *std::get_if<int>(&parsed);
  set_up_logging();
  const auto settings = command_line->settings();
  if (!settings) {
    spdlog::error("{}", printable(settings.error().message));
    return exit_bad_usage;
  }
  const Result<> ran =
      command_line->check ? check_named_files(*settings) : run_daemon(*command_line, *settings);
  if (!ran) {
    spdlog::error("{}", printable(ran.error().message));
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
