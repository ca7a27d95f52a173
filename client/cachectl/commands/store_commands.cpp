// This file has the commands "purge", "verify", "export" and "import".

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <future>

#include "client/cachectl/commands/bundle_notes.hpp"
#include "client/cachectl/commands/commands.hpp"
#include "client/cachectl/commands/toolkit_commands.hpp"
#include "client/cachectl/daemons/admin_client.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/gpu/driver_version.hpp"
#include "common/base/digest.hpp"
#include "common/base/units.hpp"
#include "common/os/draft_file.hpp"
#include "common/os/heap.hpp"

namespace kcache::core {
namespace {

std::string entries_text(uint64_t count) {
  return counted(count, "entry", "entries");
}

// Runs one call that may take long on a second thread, and shows the elapsed seconds until it returns.
template <typename Call>
auto with_progress(const std::string& what, Call call) {
  Progress progress(what);
  auto result = std::async(std::launch::async, call);
  constexpr std::chrono::milliseconds period(100);
  for (std::chrono::milliseconds waited(0); result.wait_for(period) != std::future_status::ready;
       waited += period)
    progress.show(std::to_string(std::chrono::floor<std::chrono::seconds>(waited).count()) + "s");
  return result.get();
}

Result<v1::ImportResponse> import_from(int file, const std::string& name) {
  auto admin = AdminClient::connect_to_change();
  if (!admin) return admin.error();
  Progress progress("sending");
  keep_freed_buffers();
  auto request = scoped_request<v1::ImportRequest>();
  const auto send = [&] {
    return admin->call<v1::ImportResponse>("Import", request, AdminClient::long_call_limit);
  };
  for (uint64_t bytes = 0;;) {
    std::string& data = *request.mutable_data();
    data.resize(mebibyte);
    const ssize_t count = TEMP_FAILURE_RETRY(read(file, data.data(), data.size()));
    if (count < 0) return system_failure("cannot read " + name, errno);
    data.resize(static_cast<size_t>(count));
    request.set_done(count == 0);
    if (request.done()) {
      progress.clear();
      return with_progress("checking and storing", send);
    }
    const auto taken = send();
    if (!taken) return taken.error();
    request.set_transfer(taken->transfer());
    bytes += data.size();
    progress.show(format_size(bytes));
  }
}

// A folder has a slash in it, and a version a full stop. Anything else is taken for digits of a digest.
Result<> add_toolkit_filter(const std::string& toolkit, const v1::StatusResponse& status,
                            v1::PurgeRequest& request) {
  if (contains(toolkit, "/")) {
    const auto chosen = select_toolkits(status, toolkit);
    if (!chosen) return chosen.error();
    for (const auto& one : *chosen) request.add_toolkits(to_hex(one.digest()));
  } else if (contains(toolkit, ".")) {
    request.set_toolkit_version(toolkit);
  } else if (!toolkit.empty()) {
    request.add_toolkits(toolkit);
  }
  return {};
}

Result<v1::PurgeRequest> request_for(const PurgeArguments& arguments, AdminClient& admin) {
  auto request = scoped_request<v1::PurgeRequest>();
  request.set_tool(arguments.tool);
  request.set_name(arguments.name);
  if (arguments.user) request.add_users(*arguments.user);
  for (const std::string& key : arguments.keys) request.add_keys(key);
  request.set_all(arguments.all);
  request.set_arch(arguments.arch);
  request.set_unused_for_milliseconds(static_cast<uint64_t>(arguments.older_than.count()));
  request.set_stale(arguments.stale);
  if (arguments.stale) request.set_driver(arguments.driver ? *arguments.driver : driver_version());
  request.set_cluster(arguments.cluster);
  request.set_dry_run(arguments.dry_run);
  if (arguments.toolkit.empty()) return request;
  const auto status = admin.status();
  if (!status) return status.error();
  if (const auto added = add_toolkit_filter(arguments.toolkit, *status, request); !added)
    return added.error();
  return request;
}

Result<v1::PurgeResponse> ask_to_purge(const PurgeArguments& arguments) {
  auto admin = AdminClient::connect_to_change();
  if (!admin) return admin.error();
  const auto request = request_for(arguments, *admin);
  if (!request) return request.error();
  return admin->call<v1::PurgeResponse>("Purge", *request, AdminClient::long_call_limit);
}

Result<v1::ExportResponse> export_to(int file, const std::string& name, PurgeArguments filters,
                                     uint64_t& bytes) {
  v1::ExportRequest request;
  // Unlike a purge, an export for one architecture takes the supplied entries that suit all.
  request.set_arch(std::exchange(filters.arch, ""));
  // An older daemon would ignore the other filters.
  const bool is_filtered = filters.has_filter() || !filters.keys.empty();
  auto admin = is_filtered ? AdminClient::connect_to_change() : AdminClient::connect();
  if (!admin) return admin.error();
  auto filter = request_for(filters, *admin);
  if (!filter) return filter.error();
  *request.mutable_filter() = std::move(*filter);
  Progress progress("exporting");
  keep_freed_buffers();
  // A piece is written while the daemon makes the next.
  const auto write_piece = [file, &name](const std::string& data) -> Result<> {
    if (!write_all(file, data)) return system_failure("cannot write " + name, errno);
    // The final fsync() then has little left to do.
    sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE);
    return {};
  };
  std::future<Result<>> writing;
  for (;;) {
    auto piece = admin->call<v1::ExportResponse>("Export", request, AdminClient::long_call_limit);
    if (!piece) return piece;
    if (const auto written = writing.valid() ? writing.get() : Result<>(); !written) return written.error();
    bytes += piece->data().size();
    progress.show(entries_text(piece->entries()) + ", " + format_size(bytes));
    if (piece->done()) {
      if (const auto written = write_piece(piece->data()); !written) return written.error();
      return piece;
    }
    writing = std::async(write_piece, std::move(*piece->mutable_data()));
    request.set_transfer(piece->transfer());
  }
}

}  // namespace

int run_purge(const PurgeArguments& arguments, bool json) {
  const auto purged = with_progress("purging", [&] { return ask_to_purge(arguments); });
  if (!purged) return fail(purged.error(), json);

  const std::string& trouble = purged->cluster_trouble();
  if (json) {
    print_json({{"entries", purged->entries()},
                {"size_bytes", purged->size_bytes()},
                {"dry_run", arguments.dry_run},
                {"removed_from_cluster", purged->removed_from_cluster()},
                {"left_in_cluster", purged->left_in_cluster()},
                {"cluster_trouble", trouble}});
  } else {
    print_line((arguments.dry_run ? "would remove " : "removed ") + entries_text(purged->entries()) + ", " +
               format_size(purged->size_bytes()) +
               (arguments.cluster ? ", and " + std::to_string(purged->removed_from_cluster()) +
                                        " from the cluster. Other nodes keep their own copies"
                                  : ""));
    if (purged->left_in_cluster() > 0) {
      print_line("the cluster still holds " + std::to_string(purged->left_in_cluster()) +
                 " of them, and will serve them again. An administrator removes those with --cluster, and "
                 "--all or their whole keys");
    }
  }
  if (arguments.cluster && arguments.has_filter())
    print_note(
        "a filter reaches only the entries that this node has. The cluster may hold others that match");
  if (!trouble.empty()) print_note("the cluster may still hold them: " + trouble);
  return arguments.cluster && !trouble.empty() ? exit_failed : exit_done;
}

int run_verify(bool json) {
  auto admin = AdminClient::connect_to_change();
  if (!admin) return fail(admin.error(), json);
  uint64_t entries = 0;
  Json damaged = Json::array();
  Progress progress("verifying");
  auto request = scoped_request<v1::VerifyRequest>();
  do {
    const auto page = admin->call<v1::VerifyResponse>("Verify", request, AdminClient::long_call_limit);
    if (!page) {
      progress.clear();
      return fail(page.error(), json);
    }
    for (const v1::EntryInfo& entry : page->damaged()) {
      damaged.push_back({{"key", to_hex(entry.key())}, {"name", entry.name()}});
      progress.clear();
      if (!json)
        print_line("damaged, and removed: " + to_hex(entry.key()).substr(0, shown_digits) + " " +
                   entry.name());
    }
    entries += page->entries();
    progress.show(entries, page->all_entries());
    request.set_after_key(page->last_key());
  } while (!request.after_key().empty());
  progress.clear();
  report_line({{"entries", entries}, {"damaged", damaged}},
              "checked " + entries_text(entries) + ", " + std::to_string(damaged.size()) + " damaged", json);
  return damaged.empty() ? exit_done : exit_failed;
}

// The bundle is written to a draft, so that an existing file is replaced only by a complete bundle. Only its
// owner may read it, because it holds users' code.
int run_export(const std::string& file, const PurgeArguments& filters, bool json) {
  struct stat status {};
  const bool is_stream = file == "-" || (stat(file.c_str(), &status) == 0 && !S_ISREG(status.st_mode));
  std::optional<DraftFile> draft;
  Descriptor stream;
  if (is_stream) {
    stream = Descriptor(file == "-" ? dup(STDOUT_FILENO) : open(file.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    draft.emplace(file + ".", 0600);
  }
  const int output = draft ? draft->descriptor() : stream.get();
  if (output < 0) return fail(system_failure("cannot write " + file, errno), json);
  uint64_t bytes = 0;
  const auto exported = export_to(output, file, filters, bytes);
  if (!exported) return fail(exported.error(), json);
  if (draft && (fsync(output) != 0 || !draft->replace(file)))
    return fail(system_failure("cannot write " + file, errno), json);
  if (exported->left_out() > 0) {
    print_note("left out " + entries_text(exported->left_out()) +
               " that other users supplied without a secret. To take such entries elsewhere, build them with "
               "KCACHE_SCOPE set");
  }
  if (exported->in_bundles() > 0) {
    print_note("left out " + entries_text(exported->in_bundles()) +
               " that the daemon serves from bundles. To export those too, import their bundles first");
  }
  if (file == "-") return exit_done;
  return report_line(
      {{"entries", exported->entries()}, {"size_bytes", bytes}, {"left_out", exported->left_out()}},
      "exported " + entries_text(exported->entries()) + ", " + format_size(bytes), json);
}

int run_import(const std::string& file, bool json) {
  const Descriptor input(file == "-" ? dup(STDIN_FILENO) : open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!input) return fail(system_failure("cannot read " + file, errno), json);
  const uint64_t evicted = AdminClient::counter("evicted");
  const auto imported = import_from(input.get(), file);
  if (!imported) return fail(imported.error(), json);
  const std::vector<std::string> reasons = reasons_not_to_hit(imported->targets());
  report_line({{"entries", imported->entries()},
               {"without_toolkit", imported->without_toolkit()},
               {"too_large", imported->too_large()},
               {"of_other_users", imported->of_other_users()},
               {"cannot_hit", reasons}},
              "imported " + entries_text(imported->entries()), json);
  if (imported->without_toolkit() > 0)
    print_note(
        std::to_string(imported->without_toolkit()) +
        " of them will hit only once the daemon has their toolkit. Add it with \"cachectl toolkit add\"");
  for (const std::string& reason : reasons) print_note(reason);
  if (imported->too_large() > 0)
    print_note("left out " + entries_text(imported->too_large()) + " larger than max-size");
  if (imported->of_other_users() > 0) {
    print_note(
        "left out " + entries_text(imported->of_other_users()) +
        " that another uid supplied without a secret. To use those, name the bundle in KCACHE_BUNDLES");
  }
  if (const uint64_t now = AdminClient::counter("evicted"); now > evicted)
    print_note(entries_text(now - evicted) + " had to go to stay within max-size");
  return imported->entries() == 0 && imported->too_large() + imported->of_other_users() > 0 ? exit_failed
                                                                                            : exit_done;
}

}  // namespace kcache::core
