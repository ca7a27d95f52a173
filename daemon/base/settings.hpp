#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/base/result.hpp"
#include "common/base/units.hpp"

namespace kcache::core {

enum class Adopt { administrators, anyone };
enum class Supplied { off, scoped, per_user };

// The daemon's configuration. setting_table() says what each field means. It has no lock, so the main thread,
// the event loop and other threads each keep their own copy.
struct Settings {
  // Fills in the defaults, some of which depend on the machine.
  Settings();
  // Returns as many workers as the cores and workers_memory allow.
  uint32_t default_workers() const;

  std::string socket;
  std::string admin_socket;
  std::string extra_socket;
  std::string store;
  std::vector<std::string> toolkits;
  // Like the settings that need a restart, this list is not reloaded.
  std::vector<std::string> bundles;

  uint64_t max_size = 10 * gibibyte;
  uint64_t memory_cache = 32 * mebibyte;
  // These two are about snapshots, and keep the names under which they were released.
  bool keeps_snapshots = true;
  uint64_t max_snapshot_bytes = 0;
  std::chrono::milliseconds snapshot_timeout = std::chrono::minutes(5);
  bool lazy_toolkits = false;
  Adopt adopt = Adopt::administrators;
  Supplied supplied = Supplied::scoped;
  uint64_t max_toolkits_size = 4 * gibibyte;
  uint32_t workers = 1;
  uint32_t worker_nice = 0;
  uint64_t workers_memory = 0;
  uint64_t compile_memory = 8 * gibibyte;
  std::chrono::milliseconds compile_timeout = std::chrono::minutes(10);
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(3);
  std::chrono::milliseconds idle_exit{0};
  std::chrono::milliseconds stop_timeout = std::chrono::seconds(30);
  bool trust_stat = true;
  bool match_driver = true;

  // Each limit lies well above what real libraries bring. nvmath's cuBLASDx gives one compile 123 MiB of
  // headers. A supplied result may depend on its compiler's files, and Triton's library has 477 MiB.
  uint64_t max_source_size = 512 * mebibyte;
  uint64_t max_file_size = gibibyte;
  uint32_t max_files = 20'000;
  uint32_t max_probes = 200'000;
  uint64_t max_result_size = gibibyte;
  uint64_t max_toolkit_size = 512 * mebibyte;
  uint32_t max_user_connections = 1'024;
  uint32_t max_user_requests = 10'000;
  uint64_t max_user_memory = 0;

  std::string metrics;
  bool log_requests = false;

  std::string cluster;
  std::string cluster_key;
  std::string cluster_password;
  std::string cluster_ca;
  bool cluster_read_only = false;
  std::chrono::milliseconds cluster_timeout{500};
  std::chrono::milliseconds cluster_expiry = std::chrono::days(30);
  uint64_t cluster_max_size = 50 * gibibyte;
};

// cachectl gives a personal daemon the key in this variable, which counts unless `cluster_key` is set.
inline constexpr const char* cluster_key_variable = "KCACHE_CLUSTER_KEY";

// An entry that is in use is made new in the cluster this often, which is daily by default.
inline std::chrono::milliseconds refresh_period(const Settings& settings) {
  return settings.cluster_expiry / 30;
}

// An entry has its probes and its provenance besides its result.
inline uint64_t max_bundle_entry_bytes(const Settings& settings) {
  return 2 * settings.max_result_size;
}

// A setting is a size, a count, a duration, a switch, a text or a choice.
using SettingField =
    std::variant<uint64_t Settings::*, uint32_t Settings::*, std::chrono::milliseconds Settings::*,
                 bool Settings::*, std::string Settings::*, Adopt Settings::*, Supplied Settings::*>;

// Describes one field of Settings, and converts it from and to text.
struct Setting {
  enum Trait { may_be_zero = 1, needs_restart = 2, is_path = 4, needs_unit = 8 };

  bool has(Trait trait) const { return (traits & trait) != 0; }
  Result<> parse(std::string_view text, Settings& into) const;
  std::string format(const Settings& settings) const;
  std::string_view type_name() const;

  std::string_view name;
  SettingField field;
  std::string_view description;
  int traits = 0;
};

// The flags, the keys of the config file and the messages about limits are all made from this list.
std::span<const Setting> setting_table();

// Returns an error that says "<what> is over the daemon's limit: <name> is <value>".
Error over_limit(const std::string& what, const Settings& settings, SettingField field,
                 ErrorCode code = ErrorCode::over_limit);

// Copies the settings that can change while the daemon runs. Returns the names of those that differ but need
// a restart.
std::vector<std::string> apply_reloaded(const Settings& reloaded, Settings& settings);

// Each key is a setting's name with "_" for "-", or `toolkits` or `bundles`. Relative paths start at the
// file's folder.
Result<> read_config_file(const std::string& path, Settings& settings);

// Returns an error if the settings do not make sense together.
Result<> check_settings(const Settings& settings);

}  // namespace kcache::core
