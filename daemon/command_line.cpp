#include "daemon/command_line.hpp"

#include <CLI/CLI.hpp>

#include <filesystem>

#include "common/text.hpp"
#include "common/unix_socket.hpp"

namespace kcache::core {

std::variant<Settings, int> parse_command_line(int argc, char** argv) {
  Settings settings;
  settings.socket = environment_value("KCACHE_SOCKET");
  if (settings.socket.empty()) settings.socket = system_socket_path;
  settings.store = "/var/cache/kcache";

  CLI::App app("Compiles CUDA kernels once, and serves them to every process.", "kcached");
  app.set_version_flag("--version", "kcached " KCACHE_VERSION);
  app.get_formatter()->column_width(40);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.add_option("--socket", settings.socket, "Where to listen")->type_name("PATH")->capture_default_str();
  app.add_option("--store", settings.store, "Where to keep entries")->type_name("DIR")->capture_default_str();
  app.add_option("--toolkit", settings.toolkits,
                 "A folder with libnvrtc.so.N, or its parent. Default: $CUDA_HOME's")
      ->type_name("DIR")
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  for (const Setting& setting : setting_table()) {
    const std::string flag = "--" + std::string(setting.name);
    const auto set = [&settings, &setting, flag](const std::string& text) {
      if (const auto parsed = setting.parse(text, settings); !parsed)
        throw CLI::ValidationError(flag, parsed.error().message);
    };
    app.add_option_function<std::string>(flag, set, std::string(setting.description))
        ->type_name(std::string(setting.type_name()))
        ->default_str(setting.format(settings));
  }
  try {
    app.parse(argc, argv);
    if (settings.store.empty()) throw CLI::ValidationError("--store", "the path is empty");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  std::error_code ignored;
  settings.store = std::filesystem::absolute(settings.store, ignored);
  return settings;
}

}  // namespace kcache::core
