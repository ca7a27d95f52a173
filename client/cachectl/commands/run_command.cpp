#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "client/cachectl/commands/bundle_notes.hpp"
#include "client/cachectl/commands/commands.hpp"
#include "client/cachectl/manifest/manifest.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/cachectl/run/run_environment.hpp"
#include "client/cachectl/run/run_summary.hpp"
#include "client/cachectl/run/run_timeline.hpp"
#include "client/cachectl/run/shared_run.hpp"
#include "client/process/process_context.hpp"
#include "client/process/run_trace.hpp"
#include "client/process/supervisor.hpp"
#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/shared_library.hpp"
#include "common/os/temporary_folder.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

// Makes the command load the preload library. If that is not possible, this returns false, and the command
// runs without the cache.
bool set_up_environment(bool with_ptx) {
  const auto variables = run_environment(with_ptx);
  if (!variables) {
    print_note("running without the cache: " + variables.error().message);
    return false;
  }
  for (const auto& [name, value] : *variables) setenv(name, value.c_str(), 1);
  return true;
}

Result<> write_manifest(const std::string& folder, const std::string& path) {
  const auto [requests, is_whole] = read_recording(folder + run_requests_folder);
  if (requests.empty() && is_whole) {
    print_note("nothing was recorded, and " + path +
               " is left as it was. Only NVRTC and nvJitLink are recorded, and a program that has a cache of "
               "its own must start with that empty");
    return {};
  }
  if (!requests.empty()) {
    if (auto written = write_file(path, manifest_text(requests)); !written || is_whole) return written;
  }
  return Error{ErrorCode::io, path + " lacks requests that could not be kept in " + folder +
                                  " during the run. Set TMPDIR to a folder with more room"};
}

// Fails if the file that a flag names could not be written. It leaves the file as it is.
Result<> check_can_write(const std::string& path) {
  if (path.empty()) return {};
  const auto failure = [&](int cause) { return system_failure("cannot write " + path, cause); };
  std::error_code error;
  if (fs::is_directory(path, error)) return failure(EISDIR);
  if (fs::exists(path, error)) {
    if (access(path.c_str(), W_OK) != 0) return failure(errno);
    return {};
  }
  // Only making the file shows all that can be wrong with its path.
  const Descriptor trial(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (!trial) return failure(errno);
  fs::remove(fs::canonical(path, error), error);
  return {};
}

// The files are checked first, so that a mistake in a path does not waste a long run.
Result<> check_output_files(const RunArguments& arguments) {
  if (auto checked = check_can_write(arguments.record); !checked) return checked;
  if (auto checked = check_can_write(arguments.trace); !checked) return checked;
  if (arguments.record.empty() || arguments.trace.empty()) return {};
  std::error_code error;
  const auto resolved = [&](const std::string& path) {
    return fs::weakly_canonical(fs::absolute(path, error), error);
  };
  if (resolved(arguments.record) != resolved(arguments.trace)) return {};
  return Error::invalid("--record and --trace both name " + arguments.trace);
}

void pass_recording_to_outer_run(const std::string& folder, const std::string& outer_folder) {
  std::error_code error;
  for (const auto& file : fs::directory_iterator(folder + run_requests_folder, error)) {
    // A file of the same name holds the same request.
    fs::copy_file(file, fs::path(outer_folder + run_requests_folder) / file.path().filename(), error);
    if (error && error != std::errc::file_exists)
      return print_note(system_failure("cannot add to the outer run's recording", error.value()).message);
  }
}

// Replaces this process with the command. It returns only if that fails, with the status that a shell would
// give.
int exec_command(const std::vector<std::string>& command) {
  std::vector<const char*> arguments = c_strings(command);
  arguments.push_back(nullptr);
  execvp(arguments[0], const_cast<char**>(arguments.data()));
  const int cause = errno;
  print_note(system_failure("cannot run " + command[0], cause).message);
  return cause == ENOENT ? exit_command_not_found : exit_command_not_executable;
}

void report_run(const Summary& summary, const Keeper& keeper, const Json& cluster, bool json) {
  if (json) {
    Json report = summary_report(summary);
    report["kept"] = keeper.report();
    report["cluster"] = cluster;
    return print_json(report, stderr);
  }
  print_summary(summary);
  keeper.print_summary();
}

std::string listed(const std::set<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text.append(text.empty() ? "" : ", ").append(name);
  return text;
}

// Returns why --require-warm fails a command that has succeeded, or an empty string.
std::string why_not_warm(const Summary& summary, bool has_cache) {
  if (!has_cache) return "the job has run without the cache";
  if (!summary.cold_tools.empty()) return "the job has compiled with " + listed(summary.cold_tools);
  if (summary.unwatched_tools.empty()) return "";
  return "kcache cannot see whether the job has compiled with " + listed(summary.unwatched_tools);
}

bool wants_summary(const RunArguments& arguments) {
  return arguments.summary || arguments.refresh;
}

bool wants_events(const RunArguments& arguments) {
  return wants_summary(arguments) || !arguments.record.empty() || !arguments.trace.empty() ||
         arguments.require_warm;
}

// The temporary folder to which the command's processes write their events and their recorded requests.
class RunFolder {
 public:
  // It puts the folder into the environment.
  static Result<RunFolder> make(const RunArguments& arguments) {
    if (const auto checked = check_output_files(arguments); !checked) return checked.error();
    auto temporary = TemporaryFolder::make();
    if (!temporary) return temporary.error();
    RunFolder made(std::move(*temporary));
    static_cast<void>(write_file(made.path() + run_events_file, ""));
    setenv(run_folder_variable, made.path().c_str(), 1);
    if (!arguments.trace.empty()) setenv(run_trace_variable, "1", 1);
    if (!arguments.record.empty() || made.outer_records_)
      mkdir((made.path() + run_requests_folder).c_str(), 0700);
    return made;
  }

  const std::string& path() const { return folder_.path(); }

  // Returns the events. When one "cachectl run" runs under another, the outer one gets them too.
  std::string collect() const {
    auto reported = read_file(path() + run_events_file);
    std::string events = reported ? std::move(*reported) : "";
    if (!outer_.empty()) try_append_to_file(outer_ + run_events_file, events);
    if (outer_records_) pass_recording_to_outer_run(path(), outer_);
    return events;
  }

 private:
  explicit RunFolder(TemporaryFolder folder) : folder_(std::move(folder)) {}

  TemporaryFolder folder_;
  std::string outer_ = environment_value(run_folder_variable);
  bool outer_records_ = !outer_.empty() && access((outer_ + run_requests_folder).c_str(), W_OK) == 0;
};

struct EndedRun {
  TracedJob job;
  int status = 0;
  bool has_cache = false;
  bool is_refresh = false;
  // This is null without KCACHE_CLUSTER.
  Json cluster = {};
};

// Writes all that the flags ask for. Returns an exit status if that is to replace the command's, which it
// does only for a command that has succeeded.
std::optional<int> report_events(const RunArguments& arguments, const RunFolder& folder, const EndedRun& run,
                                 const Keeper& keeper, bool json) {
  const std::string events = folder.collect();
  const bool records = !arguments.record.empty();
  if (!arguments.trace.empty()) {
    // A trace only watches the job, so losing it does not change the exit status.
    if (const auto saved = write_file(arguments.trace, timeline_text(run.job, events)); !saved)
      print_note(saved.error().message);
  }
  if (records || arguments.refresh) warn_of_hidden_compiles(events, records ? "recording" : "refresh");
  Summary summary(events);
  summary.is_refresh = run.is_refresh;
  const std::string cold =
      arguments.require_warm && run.status == 0 ? why_not_warm(summary, run.has_cache) : "";
  if (wants_summary(arguments) || !cold.empty()) report_run(summary, keeper, run.cluster, json);
  if (!cold.empty() && !json) print_note("--require-warm: " + cold);
  if (const Result<> written = records ? write_manifest(folder.path(), arguments.record) : Result<>();
      !written) {
    print_note(written.error().message);
    if (run.status == 0) return exit_failed;
  }
  if (!cold.empty()) return exit_not_warm;
  return std::nullopt;
}

}  // namespace

int run_under_cache(const RunArguments& arguments, bool json) {
  const auto shared = SharedRun::begin();
  check_named_bundles();
  const bool has_cache = set_up_environment(arguments.ptx);
  // The refresh is the command's alone. This process must still read what is kept of a folder, to add to it.
  const std::string refresh = arguments.refresh ? new_refresh_name() : environment_value(refresh_variable);
  unsetenv(refresh_variable);
  const auto execute = [&] {
    if (!refresh.empty()) setenv(refresh_variable, refresh.c_str(), 1);
    return exec_command(arguments.command);
  };
  if (!wants_events(arguments) && arguments.keep.folders.empty() && !shared) return execute();

  if (const auto checked = check_keep_arguments(arguments.keep); !checked) return fail(checked.error(), json);
  std::optional<RunFolder> folder;
  if (wants_events(arguments)) {
    auto made = RunFolder::make(arguments);
    if (!made) return fail(made.error(), json);
    folder.emplace(std::move(*made));
  }
  Keeper keeper(arguments.keep, !refresh.empty());
  const uint64_t start_us = trace_clock_us();
  const auto status = supervise(execute);
  if (!status) return fail(status.error(), json);
  EndedRun run{{arguments.command.front(), start_us, trace_clock_us()}, *status, has_cache, !refresh.empty()};
  keeper.finish();
  if (shared) run.cluster = shared->finish(wants_summary(arguments) && !json);
  const std::optional<int> own_status =
      folder ? report_events(arguments, *folder, run, keeper, json) : std::nullopt;
  // A signal that end_like() raises would keep the folder's destructor from running.
  folder.reset();
  return own_status ? *own_status : end_like(*status);
}

}  // namespace kcache::core
