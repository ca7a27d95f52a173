#include <unistd.h>

#include <filesystem>
#include <list>
#include <map>

#include "client/cachectl/commands/commands.hpp"
#include "client/cachectl/commands/reported_compiles.hpp"
#include "client/cachectl/daemons/admin_client.hpp"
#include "client/cachectl/daemons/personal_daemon.hpp"
#include "client/cachectl/manifest/manifest.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/gpu/driver.hpp"
#include "client/gpu/driver_version.hpp"
#include "common/base/text.hpp"
#include "common/binary/architecture.hpp"
#include "common/os/descriptor.hpp"
#include "common/tools/validation.hpp"

namespace kcache::core {
namespace {

using Strings = std::vector<std::string>;

// A task is one item of the manifest, for one architecture and one driver.
struct Task {
  const Manifest::Item* item = nullptr;
  Request request;
};

Result<Strings> archs_for(const Manifest::Item& item, const Manifest& manifest,
                          const WarmArguments& arguments) {
  // A link whose inputs are already compiled keeps the architecture that they were compiled for.
  const bool has_code = std::any_of(item.parts.begin(), item.parts.end(), [](const LinkPart& part) {
    return std::holds_alternative<LinkInput>(part);
  });
  if (has_arch_option(item.request)) {
    if (!arguments.archs.empty()) print_note(item.title + " keeps the architecture that its options name");
    return Strings{""};
  }
  if (!item.archs.empty() && (arguments.archs.empty() || has_code || item.archs[0] == default_arch))
    return item.archs;
  Strings archs = arguments.archs.empty() ? manifest.archs : arguments.archs;
  if (archs.empty()) {
    if (const auto own = current_arch()) archs = {*own};
  }
  if (archs.empty())
    return Error::invalid(
        "there is no GPU here to take the architecture from. Give --arch, as in --arch sm_80,sm_90, "
        "or archs in the manifest");
  // A program that asked for PTX does so on any GPU, so "sm_90" becomes "compute_90" for it.
  const bool wants_ptx = !item.archs.empty() && item.archs[0].starts_with("compute_");
  for (std::string& arch : archs) {
    if (wants_ptx && arch.starts_with("sm_")) arch.replace(0, arch.find('_'), "compute");
  }
  return archs;
}

// Returns the tasks, grouped by the working directory in which they must be compiled.
Result<std::map<std::string, std::list<Task>>> plan(const Manifest& manifest,
                                                    const WarmArguments& arguments) {
  Strings drivers = arguments.drivers.empty() ? manifest.drivers : arguments.drivers;
  if (drivers.empty() && !driver_version().empty()) drivers = {driver_version()};
  std::map<std::string, std::list<Task>> tasks;
  for (const Manifest::Item& item : manifest.items) {
    const auto archs = archs_for(item, manifest, arguments);
    if (!archs) return archs.error();
    if (drivers.empty()) {
      return Error::invalid(
          "there is no CUDA driver here to take the version from. Give --driver any for entries "
          "that serve every driver, or a version, as in --driver 13.0");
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

// Counts the results of "cachectl warm", shows its progress and prints each failure as it arrives.
// CacheClient calls back on the calling thread, so only the main thread uses it.
struct WarmResults {
  void add(const Task& task, const Result<Compiled>& result) {
    ++done;
    progress.show(done, all);
    if (result && (result->output.status == status_success || task.item->fails)) {
      if (result->served == Served::hit) {
        ++hits;
      } else {
        ++compiled;
      }
      return;
    }
    const std::string message = result ? std::string(trimmed(describe_failure(task.request, result->output)))
                                       : result.error().message;
    failures.push_back({{"item", task.item->title},
                        {"arch", task.request.arch},
                        {"driver", task.request.driver},
                        {"message", message}});
    if (!result && result.error().code == ErrorCode::unreachable) is_unreachable = true;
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
  if (!text) return fail(text.error(), json);
  const auto manifest = parse_manifest(*text, arguments.manifest);
  if (!manifest) return fail(manifest.error(), json);
  if (manifest->items.empty())
    return fail({ErrorCode::not_found, arguments.manifest + " has no [[kernel]] and no [[link]]"}, json);
  auto tasks = plan(*manifest, arguments);
  if (!tasks) {
    fail(tasks.error(), json);
    return exit_usage;
  }

  WarmResults results;
  for (const auto& [directory, group] : *tasks) results.all += group.size();
  const std::string manifest_folder = std::filesystem::absolute(arguments.manifest).parent_path();
  // The working directory changes below, so these paths must not stay relative.
  for (const char* variable : {"KCACHE_SOCKET", "CUDA_HOME"}) {
    if (const std::string path = environment_value(variable); !path.empty())
      setenv(variable, std::filesystem::absolute(path).c_str(), 1);
  }
  std::string bundles;
  for (const std::string& bundle : named_bundles()) bundles.append(bundle).append(":");
  setenv("KCACHE_BUNDLES", bundles.c_str(), 1);
  CacheClient client = make_client(false);
  const uint64_t not_stored = AdminClient::counter("not_stored");
  const uint64_t evicted = AdminClient::counter("evicted");
  for (auto& [directory, group] : *tasks) {
    // The folder of a recorded run may not exist on this node. The manifest's folder is used then, which
    // works for kernels that need no file from the missing one.
    const bool has_changed = chdir(directory.c_str()) == 0 || chdir(manifest_folder.c_str()) == 0;
    if (!has_changed) return fail(system_failure("cannot change to " + manifest_folder, errno), json);
    std::deque<PendingRequest> pending_requests;
    for (Task& task : group) {
      const auto add_result = [&](const Result<Compiled>& result) {
        report_to_any_run(task.request, result);
        results.add(task, result);
      };
      if (task.item->parts.empty()) pending_requests.push_back({&task.request, add_result});
    }
    client.run(std::move(pending_requests));
    for (Task& task : group) {
      if (!task.item->parts.empty())
        results.add(task, link_parts(task.request, task.item->parts,
                                     [&](auto& requests) { return compile_reported(client, requests); }));
    }
  }
  results.progress.clear();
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
  report_line({{"requests", results.all},
               {"compiled", results.compiled},
               {"hits", results.hits},
               {"personal_daemon", is_personal},
               {"failed", results.failures.size()},
               {"failures", results.failures}},
              std::to_string(results.compiled) + " compiled, " + std::to_string(results.hits) +
                  " already there, " + std::to_string(results.failures.size()) + " failed",
              json);
  if (results.is_unreachable) return exit_unreachable;
  return results.failures.empty() ? exit_done : exit_failed;
}

}  // namespace kcache::core
