#include "daemon/config_file.hpp"

#include <algorithm>
#include <filesystem>

#include "common/descriptor.hpp"
#include "common/toml_document.hpp"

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

Result<> read_toolkits(const std::string& file, const TomlValue& value, Settings& settings) {
  settings.toolkits.clear();
  for (const TomlValue& folder : value.kind == Kind::array ? value.items : std::vector{value}) {
    if (folder.kind != Kind::text || folder.text.empty())
      return toml_error(file, folder, R"(toolkits takes a list of folders, as in ["/usr/local/cuda"])");
    settings.toolkits.push_back(beside(file, folder.text));
  }
  return {};
}

Result<> read_value(const std::string& file, const TomlValue& value, Settings& settings) {
  if (value.key == "toolkits") return read_toolkits(file, value, settings);
  std::vector<std::string> keys{"toolkits"};
  for (const Setting& setting : setting_table()) {
    if (keys.emplace_back(key_of(setting.name)) != key_of(value.key)) continue;
    const bool takes_text = std::holds_alternative<std::string Settings::*>(setting.field);
    if (value.kind != Kind::text &&
        (takes_text || (value.kind != Kind::number && value.kind != Kind::boolean))) {
      return toml_error(file, value, value.key + " takes one value: " + std::string(setting.type_name()));
    }
    if (setting.has(Setting::is_path) && value.text.starts_with('~'))
      return toml_error(file, value, value.key + ": only a shell knows ~. Give the whole path");
    const Result<> parsed =
        setting.parse(setting.has(Setting::is_path) ? beside(file, value.text) : value.text, settings);
    return parsed ? parsed : toml_error(file, value, value.key + ": " + parsed.error().message);
  }
  return unknown_key(file, value, keys);
}

}  // namespace

Result<> read_config_file(const std::string& path, Settings& settings) {
  const auto text = read_file(path);
  const auto document = text ? parse_toml(*text, path) : text.error();
  if (!document) return document.error();
  for (const TomlValue& value : document->items) {
    if (auto read = read_value(path, value, settings); !read) return read;
  }
  return {};
}

Result<> check_settings(const Settings& settings) {
  if (!settings.cluster.empty() && settings.cluster_key.empty()) {
    return Error{ErrorCode::invalid_argument,
                 "cluster needs cluster-key. Make one with: head -c 32 /dev/urandom > cluster.key"};
  }
  if (settings.admin_socket == settings.socket)
    return Error{ErrorCode::invalid_argument, "admin-socket and socket must differ"};
  if (!settings.extra_socket.empty() &&
      (settings.extra_socket == settings.socket || settings.extra_socket == settings.admin_socket))
    return Error{ErrorCode::invalid_argument, "extra-socket must differ from the other sockets"};
  return {};
}

}  // namespace kcache::core
