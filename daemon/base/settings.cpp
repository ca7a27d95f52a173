#include "daemon/base/settings.hpp"

#include <algorithm>
#include <charconv>

#include "common/base/text.hpp"
#include "common/os/unix_socket.hpp"
#include "daemon/base/capacity.hpp"

namespace kcache::core {
namespace {

using std::chrono::milliseconds;

using enum Setting::Trait;

constexpr Setting table[] = {
    {"socket", &Settings::socket, "Where to listen", is_path | needs_restart},
    {"admin-socket", &Settings::admin_socket, "A second socket, whose callers alone are administrators",
     may_be_zero | is_path | needs_restart},
    {"extra-socket", &Settings::extra_socket,
     "Another place to listen, which only the daemon's user can open", may_be_zero | is_path | needs_restart},
    {"store", &Settings::store, "Where to keep entries", is_path | needs_restart},
    {"max-size", &Settings::max_size, "All entries together. The least recently used go first", needs_unit},
    {"memory-cache", &Settings::memory_cache, "Recently used entries that are kept in memory",
     may_be_zero | needs_restart},
    {"pch", &Settings::keeps_snapshots, "Keep snapshots of the compiler, which make misses faster",
     may_be_zero},
    {"max-pch-size", &Settings::max_snapshot_bytes, "Memory of all snapshots together", needs_unit},
    {"snapshot-timeout", &Settings::snapshot_timeout, "How long a snapshot is kept after its last use"},
    {"lazy-toolkits", &Settings::lazy_toolkits, "Copy each of $CUDA_HOME's tools only at its first request",
     may_be_zero | needs_restart},
    {"adopt", &Settings::adopt, "Who may add toolkits", may_be_zero},
    {"supplied", &Settings::supplied, "Whose own builds are kept, such as Triton's", may_be_zero},
    {"max-toolkits-size", &Settings::max_toolkits_size,
     "All toolkits together. Adopted ones go when it is full", needs_unit},
    {"workers", &Settings::workers, "Compiles that run at once"},
    {"worker-nice", &Settings::worker_nice,
     "How much nicer than the daemon a compile runs, so that hits go first", may_be_zero},
    {"workers-memory", &Settings::workers_memory, "Memory of all compiles together. It also bounds each one",
     needs_unit},
    {"compile-memory", &Settings::compile_memory, "Memory of one compile", needs_unit},
    {"compile-timeout", &Settings::compile_timeout, "Time of one compile"},
    {"stall-timeout", &Settings::stall_timeout,
     "How long a client may take to send a file while others wait"},
    {"idle-exit", &Settings::idle_exit, "Exit after this long without a request. 0 is never", may_be_zero},
    {"stop-timeout", &Settings::stop_timeout, "How long a stop waits for running compiles", may_be_zero},
    {"trust-stat", &Settings::trust_stat, "Do not hash a file again while its inode, size and times stay",
     may_be_zero | needs_restart},
    {"match-driver", &Settings::match_driver, "Make the driver version part of each key",
     may_be_zero | needs_restart},
    {"max-source-size", &Settings::max_source_size, "One source with its in-memory headers"},
    {"max-file-size", &Settings::max_file_size, "One included file"},
    {"max-files", &Settings::max_files, "Files that one compile reads"},
    {"max-probes", &Settings::max_probes, "Paths that one compile probes"},
    {"max-result-size", &Settings::max_result_size, "All outputs of one compile"},
    {"max-toolkit-size", &Settings::max_toolkit_size, "The libraries of one toolkit"},
    {"max-user-connections", &Settings::max_user_connections, "Connections of one user"},
    {"max-user-requests", &Settings::max_user_requests, "Open requests of one user"},
    {"max-user-memory", &Settings::max_user_memory, "Requests and unsent results held for one user"},
    {"metrics", &Settings::metrics, "Serve Prometheus metrics at this ADDRESS:PORT",
     may_be_zero | needs_restart},
    {"log-requests", &Settings::log_requests, "Log every request, and not only declines and errors",
     may_be_zero},
    {"cluster", &Settings::cluster,
     "Share entries through this URL, such as s3://BUCKET/PREFIX, file:///FOLDER or redis[s]://HOST",
     may_be_zero | needs_restart},
    {"cluster-key", &Settings::cluster_key, "The file of the cluster's key: 32 bytes or more",
     may_be_zero | is_path | needs_restart},
    {"cluster-password", &Settings::cluster_password, "The file of the Redis password",
     may_be_zero | is_path | needs_restart},
    {"cluster-ca", &Settings::cluster_ca,
     "The file of the certificates that the cluster's server must be signed by",
     may_be_zero | is_path | needs_restart},
    {"cluster-read-only", &Settings::cluster_read_only, "Take entries from the cluster, but give none",
     may_be_zero | needs_restart},
    {"cluster-timeout", &Settings::cluster_timeout,
     "How long one call to the cluster may take. The default is 3s, except for Redis", needs_restart},
    {"cluster-expiry", &Settings::cluster_expiry,
     "How long Redis, or a bucket's lifecycle rule, keeps an unused entry", needs_restart},
    {"cluster-max-size", &Settings::cluster_max_size,
     "All files of a file:// cluster. The least recently used go first", needs_unit | needs_restart},
};

Result<uint32_t> parse_count(std::string_view text) {
  uint32_t count = 0;
  if (all_digits(text)) {
    const auto parsed = std::from_chars(text.data(), text.data() + text.size(), count);
    if (parsed.ec == std::errc()) return count;
  }
  return Error::invalid(in_quotes(text) + " is not a whole number below 2^32");
}

Result<bool> parse_switch(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "on" || word == "yes" || word == "1") return true;
  if (word == "false" || word == "off" || word == "no" || word == "0") return false;
  return Error::invalid(in_quotes(text) + " is neither true nor false");
}

// Each specialisation names one type of setting for --help, and parses and formats its values. None has
// state.
template <typename T>
struct Type;

template <>
struct Type<uint64_t> {
  static constexpr std::string_view name = "SIZE";
  static constexpr auto parse = parse_size;
  static constexpr auto format = format_size;
};

template <>
struct Type<uint32_t> {
  static constexpr std::string_view name = "N";
  static constexpr auto parse = parse_count;
  static std::string format(uint32_t count) { return std::to_string(count); }
};

template <>
struct Type<milliseconds> {
  static constexpr std::string_view name = "DURATION";
  static constexpr auto parse = parse_duration;
  static constexpr auto format = format_duration;
};

template <>
struct Type<bool> {
  static constexpr std::string_view name = "true|false";
  static constexpr auto parse = parse_switch;
  static std::string format(bool on) { return on ? "true" : "false"; }
};

template <>
struct Type<std::string> {
  static constexpr std::string_view name = "TEXT";
  static Result<std::string> parse(std::string_view text) {
    if (text.find('\0') != std::string_view::npos) return Error::invalid("has a NUL byte");
    return std::string(text);
  }
  static std::string format(const std::string& text) { return text; }
};

template <>
struct Type<Adopt> {
  static constexpr std::string_view name = "administrators|anyone";
  static std::string format(Adopt who) { return who == Adopt::anyone ? "anyone" : "administrators"; }
  static Result<Adopt> parse(std::string_view text) {
    for (const Adopt who : {Adopt::administrators, Adopt::anyone}) {
      if (text == format(who)) return who;
    }
    return Error::invalid(in_quotes(text) + " is neither administrators nor anyone");
  }
};

template <>
struct Type<Supplied> {
  static constexpr std::string_view name = "off|scoped|per-user";
  static std::string format(Supplied mode) {
    switch (mode) {
      case Supplied::off: return "off";
      case Supplied::scoped: return "scoped";
      case Supplied::per_user: break;
    }
    return "per-user";
  }
  static Result<Supplied> parse(std::string_view text) {
    for (const Supplied mode : {Supplied::off, Supplied::scoped, Supplied::per_user}) {
      if (text == format(mode)) return mode;
    }
    return Error::invalid(in_quotes(text) + " is none of off, scoped and per-user");
  }
};

// A size with fewer digits than this and no unit is taken to be a mistake.
constexpr size_t min_digits_without_unit = 5;

// Checks what a value's type alone cannot. An error never repeats a URL, which may have a password in it.
Result<> check_form(const Setting& setting, std::string_view text) {
  const auto refuse = [](std::string why) { return Error::invalid(std::move(why)); };
  if (text.empty()) return {};
  if (setting.has(needs_unit) && all_digits(text) && text.size() < min_digits_without_unit)
    return refuse(in_quotes(text) + " would be bytes. Give a unit, as in 512M or 10G");
  // A bare port would listen on every interface.
  const size_t colon = text.rfind(':');
  const bool has_address_and_port =
      colon != 0 && colon != std::string_view::npos && all_digits(text.substr(colon + 1));
  if (setting.name == "metrics" && !has_address_and_port)
    return refuse("must be like 127.0.0.1:9464, not " + in_quotes(text));
  if (setting.name == "cluster" && !contains(text, "://"))
    return refuse("must be like redis://HOST:PORT, s3://BUCKET/PREFIX or file:///FOLDER");
  return {};
}

}  // namespace

Settings::Settings() : socket(system_socket_path), store("/var/cache/kcache") {
  workers_memory = own_capacity().memory / 2;
  max_snapshot_bytes = std::min(2 * gibibyte, workers_memory / 4);
  // The ranks of a job may each have a large request under way.
  max_user_memory = std::clamp(workers_memory / 4, gibibyte, 8 * gibibyte);
  workers = default_workers();
}

uint32_t Settings::default_workers() const {
  return static_cast<uint32_t>(
      std::clamp<uint64_t>(workers_memory / default_compile_bytes, 1, own_capacity().cores));
}

Result<> Setting::parse(std::string_view text, Settings& into) const {
  return std::visit(
      [&]<typename T>(T Settings::*member) -> Result<> {
        const Result<T> value = Type<T>::parse(text);
        if (!value) return value.error();
        if (*value == T{} && !has(may_be_zero))
          return Error::invalid(has(is_path) ? "must not be empty" : "must be more than zero");
        if (auto fit = check_form(*this, text); !fit) return fit;
        into.*member = *value;
        return {};
      },
      field);
}

std::string Setting::format(const Settings& settings) const {
  return std::visit([&]<typename T>(T Settings::*member) { return Type<T>::format(settings.*member); },
                    field);
}

std::string_view Setting::type_name() const {
  if (has(is_path)) return "PATH";
  return std::visit([]<typename T>(T Settings::* /*member*/) { return Type<T>::name; }, field);
}

std::span<const Setting> setting_table() {
  return table;
}

Error over_limit(const std::string& what, const Settings& settings, SettingField field, ErrorCode code) {
  const Setting* setting = std::find_if(std::begin(table), std::end(table),
                                        [&](const Setting& one) { return one.field == field; });
  return {code, what + " is over the daemon's limit: " + std::string(setting->name) + " is " +
                    setting->format(settings)};
}

std::vector<std::string> apply_reloaded(const Settings& reloaded, Settings& settings) {
  std::vector<std::string> not_applied;
  for (const Setting& setting : table) {
    std::visit(
        [&](auto member) {
          if (settings.*member == reloaded.*member) return;
          if (setting.has(needs_restart)) {
            not_applied.emplace_back(setting.name);
          } else {
            settings.*member = reloaded.*member;
          }
        },
        setting.field);
  }
  settings.toolkits = reloaded.toolkits;
  if (settings.bundles != reloaded.bundles) not_applied.emplace_back("bundles");
  return not_applied;
}

}  // namespace kcache::core
