// stats, list and purge.

#include <algorithm>

#include "client/cachectl/admin_client.hpp"
#include "client/cachectl/commands.hpp"
#include "client/cachectl/report.hpp"
#include "common/units.hpp"

namespace kcache::core {
namespace {

// For calls that go through the whole store.
constexpr std::chrono::minutes patience(30);

Result<std::vector<v1::EntryInfo>> all_entries() {
  auto admin = AdminClient::connect(find_endpoints());
  if (!admin) return admin.error();
  std::vector<v1::EntryInfo> entries;
  v1::ListRequest request;
  for (;;) {
    const auto page = admin->call<v1::ListResponse>("List", request, patience);
    if (!page) return page.error();
    entries.insert(entries.end(), page->entries().begin(), page->entries().end());
    if (!page->more() || entries.empty()) return entries;
    request.set_after_key(entries.back().key());
  }
}

std::string time_since(uint64_t unix_seconds) {
  const auto then = std::chrono::system_clock::time_point(std::chrono::seconds(unix_seconds));
  const auto age = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now() - then);
  return age.count() <= 0 ? "now" : format_duration(age) + " ago";
}

}  // namespace

int run_stats(bool json) {
  auto admin = AdminClient::connect(find_endpoints());
  const auto stats = admin ? admin->call<v1::StatsResponse>("Stats", v1::StatsRequest()) : admin.error();
  if (!stats) return fail(stats.error(), json);
  Json report = Json::object();
  std::vector<std::vector<std::string>> rows;
  for (const auto& counter : stats->counters()) {
    report[counter.name()] = counter.value();
    const bool is_size = counter.name().ends_with("_bytes");
    rows.push_back({counter.name(), is_size ? format_size(counter.value()) : std::to_string(counter.value()),
                    counter.description()});
  }
  json ? print_json(report) : print_table(rows);
  return exit_done;
}

int run_list(bool json) {
  auto entries = all_entries();
  if (!entries) return fail(entries.error(), json);
  std::stable_sort(entries->begin(), entries->end(), [](const auto& one, const auto& other) {
    return one.used_unix_seconds() > other.used_unix_seconds();
  });
  Json listed = Json::array();
  std::vector<std::vector<std::string>> rows{{"KEY", "ARCH", "SIZE", "USED", "NAME"}};
  for (const v1::EntryInfo& entry : *entries) {
    const std::string key = to_hex(entry.key());
    if (!json) {
      rows.push_back({key.substr(0, 12), entry.arch(), format_size(entry.size_bytes()),
                      time_since(entry.used_unix_seconds()),
                      entry.name() + (entry.failed() ? " (does not compile)" : "")});
      continue;
    }
    listed.push_back({{"key", key},
                      {"name", entry.name()},
                      {"arch", entry.arch()},
                      {"driver", entry.driver()},
                      {"size_bytes", entry.size_bytes()},
                      {"failed", entry.failed()},
                      {"created_unix_seconds", entry.created_unix_seconds()},
                      {"used_unix_seconds", entry.used_unix_seconds()},
                      {"compile_milliseconds", entry.compile_milliseconds()}});
  }
  json ? print_json({{"entries", std::move(listed)}}) : print_table(rows);
  return exit_done;
}

int run_purge(const PurgeArguments& arguments, bool json) {
  v1::PurgeRequest request;
  for (const std::string& key : arguments.keys) request.add_keys(key);
  request.set_all(arguments.all);
  request.set_arch(arguments.arch);
  request.set_unused_for_milliseconds(static_cast<uint64_t>(arguments.older_than.count()));
  request.set_dry_run(arguments.dry_run);
  auto admin = AdminClient::connect(find_endpoints());
  const auto purged = admin ? admin->call<v1::PurgeResponse>("Purge", request, patience) : admin.error();
  if (!purged) return fail(purged.error(), json);
  if (json) {
    print_json({{"entries", purged->entries()},
                {"size_bytes", purged->size_bytes()},
                {"dry_run", arguments.dry_run}});
  } else {
    print_line((arguments.dry_run ? "would remove " : "removed ") + std::to_string(purged->entries()) +
               (purged->entries() == 1 ? " entry, " : " entries, ") + format_size(purged->size_bytes()));
  }
  return exit_done;
}

}  // namespace kcache::core
