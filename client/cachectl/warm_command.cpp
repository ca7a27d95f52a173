#include <unistd.h>

#include <filesystem>
#include <list>
#include <map>

#include "client/cachectl/admin_client.hpp"
#include "client/cachectl/commands.hpp"
#include "client/cachectl/manifest.hpp"
#include "client/cachectl/personal_daemon.hpp"
#include "client/cachectl/report.hpp"
#include "client/driver.hpp"
#include "client/driver_version.hpp"
#include "client/failure.hpp"
#include "common/architecture.hpp"
#include "common/descriptor.hpp"
#include "common/nvrtc_options.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

using Strings = std::vector<std::string>;

struct Task {
  const Manifest::Item* item = nullptr;
  Request request;
};

Result<Strings> archs_for(const Manifest::Item& item, const Manifest& manifest,
                          const WarmArguments& arguments) {
  // Compiled code stays with its architecture.
  const bool has_code = std::any_of(item.parts.begin(), item.parts.end(), [](const LinkPart& part) {
    return std::holds_alternative<LinkInput>(part);
  });
  if (has_option(scan_options(item.request.options), OptionKind::architecture)) {
    if (!arguments.archs.empty()) print_note(item.title + " keeps the architecture that its options name");
    return Strings{""};
  }
  if (!item.archs.empty() && (arguments.archs.empty() || has_code || item.archs[0] == default_arch))
    return item.archs;
  Strings archs = arguments.archs.empty() ? manifest.archs : arguments.archs;
  if (const auto own = archs.empty() ? current_arch() : Error()) archs = {*own};
  if (archs.empty())
    return Error{ErrorCode::invalid_argument,
                 "there is no GPU here to take the architecture from. Give --arch, as in --arch sm_80,sm_90, "
                 "or archs in the manifest"};
  // A program that asks for PTX does so on any GPU.
  for (std::string& arch : archs) {
    if (!item.archs.empty() && item.archs[0].starts_with("compute_") && arch.starts_with("sm_"))
      arch.replace(0, 2, "compute");
  }
  return archs;
}

// By the folder in which they are to be compiled.
Result<std::map<std::string, std::list<Task>>> plan(const Manifest& manifest,
                                                    const WarmArguments& arguments) {
  Strings drivers = arguments.drivers.empty() ? manifest.drivers : arguments.drivers;
  if (drivers.empty() && !driver_version().empty()) drivers = {driver_version()};
  std::map<std::string, std::list<Task>> tasks;
  for (const Manifest::Item& item : manifest.items) {
    const auto archs = archs_for(item, manifest, arguments);
    if (!archs) return archs.error();
    if (drivers.empty()) {
      return Error{ErrorCode::invalid_argument,
                   "there is no CUDA driver here, and entries are for one. Give --driver with that of the "
                   "nodes, as in --driver 13.0, or --driver none"};
    }
    for (const std::string& arch : *archs) {
      for (const std::string& driver : drivers) {
        Request& request = tasks[item.directory].emplace_back(Task{&item, item.request}).request;
        request.arch = arch;
        request.driver = driver;
        if (!arguments.toolkit.empty()) request.toolkit_place = std::filesystem::absolute(arguments.toolkit);
      }
    }
  }
  return tasks;
}

struct Tally {
  void add(const Task& task, const Result<Compiled>& result) {
    progress.show(++done, all);
    if (result && (result->output.status == nvrtc_success || task.item->fails)) {
      ++(result->served == Served::hit ? hits : compiled);
      return;
    }
    const std::string message = result ? std::string(trimmed(describe_failure(task.request, result->output)))
                                       : result.error().message;
    failures.push_back({{"item", task.item->title},
                        {"arch", task.request.arch},
                        {"driver", task.request.driver},
                        {"message", message}});
    is_unreachable = !result && result.error().code == ErrorCode::unreachable;
    progress.clear();
    print_note(task.item->title + " for " + task.request.arch + ":");
    std::fprintf(stderr, "%s\n", printable(message, "\n\t").c_str());
  }

  Progress progress{"warming"};
  uint64_t all = 0;
  uint64_t done = 0;
  uint64_t hits = 0;
  uint64_t compiled = 0;
  Json failures = Json::array();
  bool is_unreachable = false;
};

}  // namespace

int run_warm(const WarmArguments& arguments, bool json) {
  const auto text = read_file(arguments.manifest);
  const auto manifest = text ? parse_manifest(*text, arguments.manifest) : text.error();
  if (!manifest) return fail(manifest.error(), json);
  if (manifest->items.empty())
    return fail({ErrorCode::not_found, arguments.manifest + " has no [[kernel]] and no [[link]]"}, json);
  auto tasks = plan(*manifest, arguments);
  if (!tasks) return fail(tasks.error(), json), exit_usage;

  Tally tally;
  for (const auto& [directory, some] : *tasks) tally.all += some.size();
  const std::string home = std::filesystem::absolute(arguments.manifest).parent_path();
  for (const char* variable : {"KCACHE_SOCKET", "CUDA_HOME"}) {
    if (const std::string path = environment_value(variable); !path.empty())
      setenv(variable, std::filesystem::absolute(path).c_str(), 1);
  }
  CacheClient client = make_client(false);
  const uint64_t not_stored = AdminClient::counter("not_stored");
  const uint64_t evicted = AdminClient::counter("evicted");
  for (auto& [directory, some] : *tasks) {
    // A recorded run's folder need not exist here, and then its kernels had better not need it.
    if (chdir(directory.c_str()) != 0 && chdir(home.c_str()) != 0)
      return fail(system_failure("cannot change to " + home, errno), json);
    std::deque<Errand> errands;
    for (Task& task : some) {
      if (!task.request.is_link())
        errands.push_back({&task.request, [&](const Result<Compiled>& result) { tally.add(task, result); }});
    }
    client.run(std::move(errands));
    for (Task& task : some) {
      if (task.request.is_link())
        tally.add(task, link_parts(task.request, task.item->parts,
                                   [&](auto& requests) { return client.compile(requests); }));
    }
  }
  tally.progress.clear();
  if (const uint64_t now = AdminClient::counter("not_stored"); now > not_stored)
    print_note(counted(now - not_stored, "result was", "results were") +
               " not stored: too large, mentioning the time, or for want of disk");
  if (const uint64_t now = AdminClient::counter("evicted"); now > evicted)
    print_note(counted(now - evicted, "entry", "entries") + " had to go to stay within max-size");
  const Endpoint first = find_endpoints().front();
  const bool is_personal = client.is_connected_to(Endpoint::Kind::personal);
  if (is_personal && access(first.socket.c_str(), F_OK) == 0) {
    print_note(
        "this user's personal daemon was warmed, which serves nobody else: the system's is down, or lacks "
        "the toolkit. See \"cachectl toolkit add\"");
  }
  json ? print_json({{"requests", tally.all},
                     {"compiled", tally.compiled},
                     {"hits", tally.hits},
                     {"personal_daemon", is_personal},
                     {"failed", tally.failures.size()},
                     {"failures", tally.failures}})
       : print_line(std::to_string(tally.compiled) + " compiled, " + std::to_string(tally.hits) +
                    " already there, " + std::to_string(tally.failures.size()) + " failed");
  return tally.is_unreachable ? exit_unreachable : tally.failures.empty() ? exit_done : exit_failed;
}

}  // namespace kcache::core
