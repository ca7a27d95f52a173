#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "client/cachectl/commands/bundle_notes.hpp"
#include "client/cachectl/commands/commands.hpp"
#include "client/cachectl/commands/toolkit_commands.hpp"
#include "client/cachectl/daemons/personal_daemon.hpp"
#include "client/core/cache_client.hpp"
#include "client/gpu/driver.hpp"
#include "client/gpu/driver_version.hpp"
#include "client/process/call_watcher.hpp"
#include "client/process/process_context.hpp"
#include "client/toolkit/own_toolkit.hpp"
#include "client/transport/job_cluster.hpp"
#include "common/base/text.hpp"
#include "common/binary/architecture.hpp"
#include "common/files/file_observer.hpp"
#include "common/os/install_layout.hpp"
#include "common/os/unix_socket.hpp"
#include "common/tools/list/tool_list.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "common/tools/tool_keys.hpp"

namespace kcache::core {
namespace {

// Returns the key of the tool's toolkit in $CUDA_HOME, or nothing if there is none.
std::optional<Digest> key_of_own_toolkit(const std::string& tool_name) {
  const Tool* tool = find_tool(all_tools(), &ToolInfo::name, tool_name);
  if (tool == nullptr) return std::nullopt;
  const auto own = OwnToolkit::find(*tool, "");
  if (!own || !own->files() || own->files()->empty()) return std::nullopt;
  std::vector<ToolkitFile> files = *own->files();
  for (ToolkitFile& file : files) file.seen = FileObserver().observe(file.readable_path(), true);
  return toolkit_key(*tool, files);
}

// Runs the checks of "cachectl doctor" and collects their results, each with advice on how to fix it.
class Doctor {
 public:
  void examine() {
    check_environment();
    check_watching();
    if (const auto secret = scope_secret(); !secret) {
      problem("scope", secret.error().message,
              "Until that is corrected, Triton's kernels and other supplied results are not cached");
    }
    const bool has_cluster = job_cluster().has_value();
    if (!has_cluster && !environment_value(cluster_variable).empty())
      problem("cluster", "KCACHE_CLUSTER is set, but there is no secret, so nothing is shared",
              "Set KCACHE_SCOPE, to the same on all nodes");
    const bool has_job_settings = has_cluster || !named_bundles().empty();
    auto admin = has_job_settings ? connect_or_start() : AdminClient::connect(find_endpoints());
    if (!admin) return examine_without_daemon(admin.error());
    const auto status = admin->status();
    if (!status) return examine_without_daemon(status.error());

    ok("socket", "kcached " + status->version() + " answers at " + admin->socket());
    if (status->version() != KCACHE_VERSION)
      warn("socket", "this command is of version " KCACHE_VERSION, "Restart the daemon after an upgrade");
    check_folder(admin->socket());
    const std::string admin_socket = find_admin_endpoints().front().socket;
    if (admin_socket != find_endpoints().front().socket) check_folder(admin_socket);
    if (check_not_older(*status)) check_compile(admin->socket(), *status);
    check_denied_calls(*status);
    check_snapshots(*status);
    check_store(*status);
    check_bundles(admin->socket(), *status);
    check_cluster(*status);
    check_driver(*status);
  }

  Json checks = Json::array();
  bool has_problem = false;
  bool is_unreachable = false;

 private:
  void add(const char* name, const char* state, const std::string& detail, const std::string& fix) {
    checks.push_back({{"name", name}, {"status", state}, {"detail", detail}, {"fix", fix}});
  }
  void ok(const char* name, const std::string& detail) { add(name, "ok", detail, ""); }
  void warn(const char* name, const std::string& detail, const std::string& fix) {
    add(name, "warning", detail, fix);
  }
  void problem(const char* name, const std::string& detail, const std::string& fix) {
    has_problem = true;
    add(name, "problem", detail, fix);
  }

  void examine_without_daemon(const Error& error) {
    is_unreachable = true;
    problem("socket", error.message, "Until then programs compile for themselves");
    check_access();
    check_driver(v1::StatusResponse());
  }

  void check_environment() {
    const auto paths = default_path_mode();
    if (!paths) {
      problem("environment", paths.error().message, "Unset it");
    } else if (const auto bypass = environment_bypass(nvrtc_tool())) {
      problem("environment", bypass->message, "Unset it");
    }
    if (const auto preload = installed_file(Folder::lib, "libkcache-preload.so"); !preload) {
      warn("installation", preload.error().message,
           "Install kcache's libraries, which \"cachectl run\" needs");
    }
  }

  void check_watching() {
    const auto possible = try_watching_calls();
    if (possible) return ok("nvcc", "runs of nvcc and ptxas can be watched, and so stored");
    warn("nvcc", possible.error().message,
         "No run of nvcc or ptxas is stored from here. Entries from a bundle or the cluster still hit");
  }

  void check_access() {
    for (const Endpoint& endpoint : find_endpoints()) {
      if (access(endpoint.socket.c_str(), W_OK) != 0 && errno == EACCES) {
        problem("permissions", "this user may not open " + endpoint.socket,
                "Give it search permission on the folders above, and write permission on the socket");
      }
    }
    const auto toolkit = find_any_toolkit(nvrtc_tool());
    if (toolkit) {
      ok("toolkit", "NVRTC in " + toolkit->directory);
    } else {
      warn("toolkit", toolkit.error().message, "Programs that bring their own need none");
    }
  }

  // Whoever can replace the socket can supply every client's code.
  void check_folder(const std::string& socket) {
    const std::string folder = std::filesystem::absolute(socket).parent_path();
    struct stat status {};
    const char* fix = "Put the socket in a folder that only the daemon's user can write to";
    if (stat(folder.c_str(), &status) != 0) {
      const int cause = errno;
      return warn("permissions", system_failure("cannot check who can write to " + folder, cause).message,
                  fix);
    }
    if ((status.st_mode & S_IWOTH) != 0)
      return problem("permissions", "anyone can write to " + folder + ", and so pose as the daemon", fix);
    if ((status.st_mode & S_IWGRP) != 0)
      return warn("permissions",
                  "group " + std::to_string(status.st_gid) + " can write to " + folder +
                      ", and so pose as the daemon",
                  fix);
    ok("permissions", "this user can use " + socket + ", and only user " + std::to_string(status.st_uid) +
                          " can replace it");
  }

  void check_compile(const std::string& socket, const v1::StatusResponse& status) {
    Request request = compile_request("doctor.cu", "__global__ void doctor() {}\n");
    request.arch = default_arch;
    request.is_check = true;
    request.driver = driver_version();
    const auto compiled = CacheClient({{{Endpoint::Kind::named, socket}}, false}).compile(request);
    const std::string own = request.toolkit.empty() ? "the daemon's choice" : request.toolkit.front().path;
    if (!compiled && compiled.error().code == ErrorCode::disabled) return;
    if (!compiled && compiled.error().code == ErrorCode::unknown_toolkit) {
      const bool is_store_at_fault = contains(compiled.error().message, "--store");
      return problem("toolkit", compiled.error().message,
                     is_store_at_fault ? "Until then, programs compile their misses for themselves"
                                       : "Add it, set adopt = \"anyone\", or point CUDA_HOME at one that "
                                         "\"cachectl toolkit list\" shows");
    }
    if (!compiled || compiled->output.status != status_success) {
      return problem(
          "sandbox",
          "a worker cannot compile: " + (compiled ? compiled->output.log : compiled.error().message),
          "See the daemon's log. Workers need seccomp filters, fork(), and a store that is not mounted "
          "noexec");
    }
    ok("toolkit", "NVRTC " + compiled->output.toolkit_version + ", " + own);
    if (status.can_confine_toolkits())
      return ok("sandbox", "a worker has compiled a kernel under seccomp, and the kernel has Landlock");
    warn("sandbox",
         "workers run under seccomp, but the kernel has no Landlock, so only administrators can add toolkits",
         "Use Linux 5.13 or later, with landlock in lsm=");
  }

  void check_denied_calls(const v1::StatusResponse& status) {
    for (const auto& toolkit : status.toolkits()) {
      for (const std::string& call : toolkit.denied_calls()) {
        problem("sandbox",
                toolkit_text(toolkit) + " made the system call " + call + ", which workers may not",
                "Such requests are compiled by the programs themselves. Upgrade kcache, or report the call");
      }
    }
  }

  void check_snapshots(const v1::StatusResponse& status) {
    for (const auto& toolkit : status.toolkits()) {
      if (toolkit.has_snapshots())
        ok("snapshots", toolkit_text(toolkit) + " gives the same code from a snapshot");
      if (toolkit.snapshot_trouble().empty()) continue;
      warn("snapshots", toolkit_text(toolkit) + " is served without snapshots: " + toolkit.snapshot_trouble(),
           "Its results are right, but its misses are slower. Upgrade kcache, or report the toolkit");
    }
  }

  void check_store(const v1::StatusResponse& status) {
    const std::string room = format_size(status.store_free_bytes()) + " is free for " + status.store();
    const uint64_t used = AdminClient::counter("size_bytes");
    if (!status.store_trouble().empty()) {
      problem("disk", "entries are not being stored: " + status.store_trouble(),
              contains(status.store_trouble(), "max-size")
                  ? "Raise max_size"
                  : "Make room on the disk. Storing then resumes by itself");
    } else if (status.store_free_bytes() + used < status.max_size_bytes()) {
      warn("disk", room + ", and it may grow to " + format_size(status.max_size_bytes()),
           "Lower max_size, or move the store");
    } else {
      ok("disk", room);
    }
    if (!status.store_network_file_system().empty()) {
      warn("disk", "the store is on a network file system (" + status.store_network_file_system() + ")",
           "Put it on a local disk: with --store, or for a personal daemon with XDG_CACHE_HOME");
    }
  }

  void check_bundles(const std::string& socket, const v1::StatusResponse& status) {
    for (const std::string& path : named_bundles()) {
      if (const auto served = served_bundle(path, status, socket); !served)
        problem("bundle", served.error().message, unserved_bundle_advice);
    }
    for (const auto& bundle : status.bundles()) {
      if (!bundle.trouble().empty()) {
        problem("bundle", bundle.path() + ": " + bundle.trouble(),
                "Replace the file, or let the daemon read it, and restart the daemon");
        continue;
      }
      const auto arch = current_arch();
      const auto reasons = reasons_why_nothing_hits(bundle, arch ? std::optional(*arch) : std::nullopt);
      for (const std::string& reason : reasons)
        warn("bundle", bundle.path() + ": " + reason, "Nothing in it can hit here. Make the bundle again");
      if (reasons.empty())
        ok("bundle", bundle.path() + " has " + counted(bundle.entries(), "entry", "entries"));
      for (const auto& needed : bundle.toolkits()) {
        if (!compiles_with_another(needed, status)) continue;
        warn("bundle",
             bundle.path() + " was made by " + toolkit_name(needed) +
                 ", but this machine compiles with another",
             "Only programs that have exactly that toolkit hit. If none has, make the bundle again");
      }
    }
  }

  // The toolkit in $CUDA_HOME comes first, because a daemon that serves bundles may hold no toolkit at all.
  static bool compiles_with_another(const v1::StatusResponse::Toolkit& needed,
                                    const v1::StatusResponse& status) {
    if (const auto own = key_of_own_toolkit(needed.tool())) return own->view() != needed.digest();
    using Toolkit = v1::StatusResponse::Toolkit;
    return std::ranges::count(status.toolkits(), needed.digest(), &Toolkit::digest) == 0 &&
           std::ranges::count(status.toolkits(), needed.tool(), &Toolkit::tool) > 0;
  }

  void check_cluster(const v1::StatusResponse& status) {
    const std::string& url = status.cluster();
    if (const auto wanted = job_cluster(); wanted && wanted->url != url)
      warn("cluster", "the daemon was not started with this KCACHE_CLUSTER",
           "Unset KCACHE_SOCKET, or restart that daemon");
    if (url.empty()) return;
    const bool is_redis = url.starts_with("redis");
    if (!status.cluster_trouble().empty()) {
      return problem("cluster", status.cluster_trouble(),
                     "Check " + url + (is_redis ? ", the password file and, with TLS, the CA file" : "") +
                         ". This node works without it meanwhile");
    }
    ok("cluster", url + " answers");
    const char* fix =
        is_redis ? "If it is full, set maxmemory-policy allkeys-lru. If not, check the user's permissions"
                 : "Give the daemon's user that permission, or make room";
    // Only an administrator may have the cluster tried. Others learn what the daemon has met.
    const auto tried = AdminClient::ask<v1::CheckClusterResponse>("CheckCluster", v1::CheckClusterRequest());
    bool has_failed = false;
    for (const auto& check :
         tried ? tried->checks() : v1::CheckClusterResponse::default_instance().checks()) {
      if (check.trouble().empty()) {
        ok("cluster", check.action() + ": allowed");
      } else if (check.is_unsupported()) {
        warn("cluster", check.action() + ": " + check.trouble(),
             "Nodes that miss at the same time each compile");
      } else {
        has_failed = true;
        problem("cluster", check.action() + ": " + check.trouble(), fix);
      }
    }
    if (has_failed || status.cluster_refusal().empty()) return;
    const std::string refusal = "it has refused a command: " + status.cluster_refusal();
    if (tried) return warn("cluster", refusal, fix);
    problem("cluster", refusal, fix);
  }

  // version_number() gives 13000 for "13.0".
  static int major_version(const std::string& version) { return version_number(version) / 1000; }

  void check_driver(const v1::StatusResponse& status) {
    const std::string driver = driver_version();
    const auto arch = current_arch();
    if (!arch)
      return warn(
          "driver", arch.error().message,
          "Compiling works with --arch. To warm the cache for nodes that have one, give --driver too");
    ok("driver", "CUDA " + driver + ", " + *arch);
    for (const auto& toolkit : status.toolkits()) {
      if (major_version(toolkit.version()) <= major_version(driver)) continue;
      warn("driver", "it cannot load the code of " + toolkit_text(toolkit),
           "Upgrade the driver, or use a toolkit of CUDA " + driver + " or earlier");
    }
  }
};

}  // namespace

int run_doctor(bool json) {
  Doctor doctor;
  doctor.examine();
  Rows rows;
  for (const Json& check : doctor.checks) {
    rows.push_back({check["status"], check["name"], check["detail"]});
    if (!check["fix"].get<std::string>().empty())
      rows.push_back({"", "", "-> " + check["fix"].get<std::string>()});
  }
  report_table({{"ok", !doctor.has_problem}, {"checks", doctor.checks}}, std::move(rows), json);
  if (doctor.is_unreachable) return exit_unreachable;
  return doctor.has_problem ? exit_failed : exit_done;
}

}  // namespace kcache::core
