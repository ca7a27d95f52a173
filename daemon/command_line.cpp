#include "daemon/command_line.hpp"

#include <CLI/CLI.hpp>

#include <cstdlib>
#include <filesystem>

#include "common/base/text.hpp"
#include "daemon/base/settings.hpp"
#include "daemon/cluster/back_ends/back_ends.hpp"

namespace kcache::core {

Result<Settings> CommandLine::settings() const {
  Settings settings;
  // Zero marks these as not set. Their defaults depend on other settings, and are filled in below.
  settings.workers = 0;
  settings.cluster_timeout = {};
  if (const std::string named = environment_value("KCACHE_SOCKET"); !named.empty()) settings.socket = named;
  if (!config.empty()) {
    const auto read = read_config_file(std::filesystem::path(directory) / config, settings);
    if (!read) return read.error();
  }
  // parse_command_line() has already checked these values.
  for (const auto& [setting, text] : flags) static_cast<void>(setting->parse(text, settings));
  if (settings.workers == 0) settings.workers = settings.default_workers();
  if (settings.cluster_timeout.count() == 0)
    settings.cluster_timeout = usual_cluster_timeout(settings.cluster);
  if (!toolkits.empty()) settings.toolkits = toolkits;
  if (!bundles.empty()) settings.bundles = bundles;
  const auto absolute = [&](const std::string& path) {
    return path.empty() ? path : (std::filesystem::path(directory) / path).string();
  };
  for (std::string& folder : settings.toolkits) folder = absolute(folder);
  for (std::string& file : settings.bundles) file = absolute(file);
  for (const Setting& setting : setting_table()) {
    if (setting.has(Setting::is_path))
      static_cast<void>(setting.parse(absolute(setting.format(settings)), settings));
  }
  if (const auto checked = check_settings(settings); !checked) return checked.error();
  return settings;
}

std::variant<CommandLine, int> parse_command_line(int argc, char** argv) {
  CommandLine line;
  std::error_code ignored;
  line.directory = std::filesystem::current_path(ignored);
  Settings defaults;
  CLI::App app("Compiles CUDA kernels once, and serves them to every process.", "kcached");
  app.set_version_flag("--version", "kcached " KCACHE_VERSION);
  app.get_formatter()->column_width(44);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.add_option("--config", line.config, "A TOML file of settings. Flags override it")->type_name("FILE");
  app.add_flag("--check", line.check, "Check the settings and the files that they name, and exit");
  app.add_option("--toolkit", line.toolkits,
                 "A folder with libnvrtc.so.N, or its parent. Default: $CUDA_HOME's")
      ->type_name("DIR")
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  app.add_option("--bundle", line.bundles, "A bundle to serve from, without importing it")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  for (const Setting& setting : setting_table()) {
    const std::string flag = "--" + std::string(setting.name);
    const auto set = [&line, &defaults, &setting, flag](const std::string& text) {
      if (const auto parsed = setting.parse(text, defaults); !parsed)
        throw CLI::ValidationError(flag, parsed.error().message);
      line.flags.emplace_back(&setting, text);
    };
    CLI::Option* option = app.add_option_function<std::string>(flag, set, std::string(setting.description));
    option->type_name(std::string(setting.type_name()))->default_str(setting.format(defaults));
  }
  try {
    // A switch without a value means true. CLI11 takes the arguments in reverse, so `at - 1` is the next one.
    std::vector<std::string> arguments(std::make_reverse_iterator(argv + argc),
                                       std::make_reverse_iterator(argv + 1));
    for (size_t at = 0; at < arguments.size(); ++at) {
      const CLI::Option* option = app.get_option_no_throw(arguments[at]);
      const bool is_switch = option != nullptr && option->get_type_name() == "true|false";
      const bool has_value = at > 0 && !arguments[at - 1].starts_with("--");
      if (is_switch && !has_value) arguments[at] += "=true";
    }
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : exit_bad_usage;
  }
  return line;
}

}  // namespace kcache::core
