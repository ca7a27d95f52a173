#include <algorithm>
#include <filesystem>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "common/toml/toml_document.hpp"
#include "daemon/base/settings.hpp"

namespace kcache::core {
namespace {

using Kind = TomlValue::Kind;

std::string key_of(std::string_view name) {
  std::string key(name);
  std::replace(key.begin(), key.end(), '-', '_');
  return key;
}

std::string beside(const std::string& file, const std::string& path) {
  return path.empty() ? path : (std::filesystem::path(file).parent_path() / path).string();
}

// `wanted` says what the list holds, for the error.
Result<> read_paths(const std::string& file, const TomlValue& value, const std::string& wanted,
                    std::vector<std::string>& paths) {
  paths.clear();
  const std::vector<TomlValue> items = value.kind == Kind::array ? value.items : std::vector{value};
  for (const TomlValue& item : items) {
    if (item.kind != Kind::text || item.text.empty())
      return toml_error(file, item, value.key + " takes a list of " + wanted);
    paths.push_back(beside(file, item.text));
  }
  return {};
}

Result<> read_setting(const std::string& file, const TomlValue& value, const Setting& setting,
                      Settings& settings) {
  const bool takes_only_text = std::holds_alternative<std::string Settings::*>(setting.field);
  const bool is_number_or_boolean = value.kind == Kind::number || value.kind == Kind::boolean;
  const bool has_right_kind = value.kind == Kind::text || (is_number_or_boolean && !takes_only_text);
  if (!has_right_kind)
    return toml_error(file, value, value.key + " takes one value: " + std::string(setting.type_name()));
  const bool is_path = setting.has(Setting::is_path);
  if (is_path && value.text.starts_with('~'))
    return toml_error(file, value, value.key + ": only a shell knows ~. Give the whole path");
  const Result<> parsed = setting.parse(is_path ? beside(file, value.text) : value.text, settings);
  if (!parsed) return toml_error(file, value, value.key + ": " + parsed.error().message);
  return {};
}

Result<> read_value(const std::string& file, const TomlValue& value, Settings& settings) {
  if (value.key == "toolkits")
    return read_paths(file, value, R"(folders, as in ["/usr/local/cuda"])", settings.toolkits);
  if (value.key == "bundles")
    return read_paths(file, value, R"(files, as in ["/opt/warm.bundle"])", settings.bundles);
  std::vector<std::string> keys{"toolkits", "bundles"};
  for (const Setting& setting : setting_table()) {
    keys.push_back(key_of(setting.name));
    if (keys.back() == key_of(value.key)) return read_setting(file, value, setting, settings);
  }
  return unknown_key(file, value, keys);
}

}  // namespace

Result<> read_config_file(const std::string& path, Settings& settings) {
  const auto text = read_file(path);
  if (!text) return text.error();
  const auto document = parse_toml(*text, path);
  if (!document) return document.error();
  for (const TomlValue& value : document->items) {
    if (auto read = read_value(path, value, settings); !read) return read;
  }
  return {};
}

Result<> check_settings(const Settings& settings) {
  const bool has_key = !settings.cluster_key.empty() || environment_value(cluster_key_variable).size() >= 32;
  if (!settings.cluster.empty() && !has_key) {
    return Error::invalid("cluster needs cluster-key. Make one with: head -c 32 /dev/urandom > cluster.key");
  }
  if (settings.admin_socket == settings.socket) return Error::invalid("admin-socket and socket must differ");
  if (!settings.extra_socket.empty() &&
      (settings.extra_socket == settings.socket || settings.extra_socket == settings.admin_socket))
    return Error::invalid("extra-socket must differ from the other sockets");
  return {};
}

}  // namespace kcache::core
