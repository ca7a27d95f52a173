#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "client/cachectl/commands/commands.hpp"
#include "client/cachectl/commands/run_environment.hpp"
#include "client/cachectl/commands/run_summary.hpp"
#include "client/cachectl/daemons/exec_command.hpp"
#include "client/cachectl/manifest/manifest.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/process/supervisor.hpp"
#include "common/base/record.hpp"
#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/temporary_folder.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

// Makes the command load the preload library. If that is not possible, the command runs without the cache.
void set_up_environment(bool with_ptx) {
  const auto variables = run_environment(with_ptx);
  if (!variables) return print_note("running without the cache: " + variables.error().message);
  for (const auto& [name, value] : *variables) setenv(name, value.c_str(), 1);
}

Result<> write_manifest(const std::string& folder, const std::string& path) {
  std::vector<RecordedRequest> requests;
  std::error_code error;
  for (const auto& file : fs::directory_iterator(folder, error)) {
    const auto bytes = read_file(file.path());
    if (!bytes || file.path().has_extension()) continue;
    if (auto request = decode_recorded_request(*bytes)) requests.push_back(std::move(*request));
  }
  if (requests.empty()) {
    print_note("nothing was recorded, and " + path +
               " is left as it was. A program that has a cache of its own must start with that empty");
    return {};
  }
  return write_file(path, manifest_text(requests));
}

// Returns the error number with which writing the file would fail, or zero.
int write_error_number(const fs::path& file) {
  if (fs::is_directory(file)) return EISDIR;
  const fs::path checked = fs::exists(file) ? file : file.parent_path();
  return access(checked.c_str(), W_OK) == 0 ? 0 : errno;
}

// When one "cachectl run" runs under another, the outer one counts the events of the inner one too.
void append_to_outer_run(const std::string& outer_folder, const std::string& events) {
  const Descriptor file(open((outer_folder + run_events_file).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  write_all(file.get(), events);
}

}  // namespace

int run_under_cache(const RunArguments& arguments, bool json) {
  set_up_environment(arguments.ptx);
  if (!arguments.summary && arguments.record.empty()) return exec_command(arguments.command);

  // The manifest's path is checked first, so that a mistake in it does not waste a long run.
  const fs::path manifest = arguments.record.empty() ? "" : fs::absolute(arguments.record);
  if (!manifest.empty()) {
    const int cause = write_error_number(manifest);
    if (cause != 0) return fail(system_failure("cannot write " + arguments.record, cause), json);
  }
  std::error_code error;
  const auto temporary = TemporaryFolder::make();
  if (!temporary) return fail(temporary.error(), json);
  const std::string& folder = temporary->path();
  static_cast<void>(write_file(folder + run_events_file, ""));
  if (!manifest.empty()) mkdir((folder + run_requests_folder).c_str(), 0700);
  const std::string outer_folder = environment_value(run_folder_variable);
  setenv(run_folder_variable, folder.c_str(), 1);

  const auto status = supervise([&] { return exec_command(arguments.command); });
  const auto events = read_file(folder + run_events_file);
  if (events && !outer_folder.empty()) append_to_outer_run(outer_folder, *events);
  if (status && arguments.summary) print_run_summary(events ? *events : "", json);
  Result<> written;
  if (status && !manifest.empty()) written = write_manifest(folder + run_requests_folder, manifest);
  fs::remove_all(folder, error);
  if (!status) {
    print_note(status.error().message);
    return exit_failed;
  }
  if (!written) {
    print_note(written.error().message);
    // If the command failed too, its own status is the one to report.
    if (*status == 0) return exit_failed;
  }
  return end_like(*status);
}

}  // namespace kcache::core
