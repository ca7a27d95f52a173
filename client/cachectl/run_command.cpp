#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "client/cachectl/commands.hpp"
#include "client/cachectl/manifest.hpp"
#include "client/cachectl/report.hpp"
#include "client/cachectl/run_summary.hpp"
#include "client/cachectl/supervisor.hpp"
#include "common/descriptor.hpp"
#include "common/install_layout.hpp"
#include "common/record.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

// Last, as some libraries insist on being first.
void append_to(const char* variable, const std::string& value) {
  const std::string earlier = environment_value(variable);
  if (!contains(earlier, value))
    setenv(variable, (earlier.empty() ? value : earlier + ":" + value).c_str(), 1);
}

// Without the library, the command still runs.
void set_up_environment() {
  const auto preload = installed_file(Folder::lib, "libkcache-preload.so");
  if (!preload) return print_note("running without the cache: " + preload.error().message);
  if (contains(*preload, ":"))
    return print_note("running without the cache: the dynamic linker cannot take the colon in " + *preload);
  // It splits LD_PRELOAD at spaces too.
  if (contains(*preload, " ")) append_to("LD_LIBRARY_PATH", fs::path(*preload).parent_path());
  append_to("LD_PRELOAD", contains(*preload, " ") ? file_name(*preload) : *preload);
  setenv("KCACHE_START_DAEMON", "1", 0);
  // A program that is built with GCC's address sanitiser would refuse to start behind any preloaded library.
  setenv("ASAN_OPTIONS", ("verify_asan_link_order=0:" + environment_value("ASAN_OPTIONS")).c_str(), 1);
}

Result<> write_manifest(const std::string& folder, const std::string& path) {
  std::vector<RecordedRequest> requests;
  std::error_code error;
  for (const auto& file : fs::directory_iterator(folder, error)) {
    const auto bytes = read_file(file.path());
    if (auto request =
            bytes && !file.path().has_extension() ? decode_record<RecordedRequest>(*bytes) : std::nullopt)
      requests.push_back(std::move(*request));
  }
  if (requests.empty()) {
    print_note("nothing was recorded, and " + path +
               " is left as it was. A program that has a cache of its own must start with that empty");
    return {};
  }
  return write_file(path, manifest_text(requests));
}

}  // namespace

int run_under_cache(const RunArguments& arguments, bool json) {
  set_up_environment();
  if (!arguments.summary && arguments.record.empty()) return become(arguments.command);

  // Found out now, and not after a long run.
  const fs::path manifest = arguments.record.empty() ? "" : fs::absolute(arguments.record);
  if (!manifest.empty() &&
      (fs::is_directory(manifest) ||
       access((fs::exists(manifest) ? manifest : manifest.parent_path()).c_str(), W_OK) != 0)) {
    return fail(
        system_failure("cannot write " + arguments.record, fs::is_directory(manifest) ? EISDIR : errno),
        json);
  }
  std::error_code error;
  const fs::path temporary = fs::temp_directory_path(error);
  std::string folder = fs::absolute(error ? "/tmp" : temporary) / "kcache-run-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return fail(system_failure("cannot create " + folder, errno), json);
  static_cast<void>(write_file(folder + run_events_file, ""));
  if (!manifest.empty()) mkdir((folder + run_requests_folder).c_str(), 0700);
  const std::string outer_folder = environment_value(run_folder_variable);
  setenv(run_folder_variable, folder.c_str(), 1);

  const auto status = supervise(arguments.command);
  const auto events = read_file(folder + run_events_file);
  if (events && !outer_folder.empty())
    write_all(
        Descriptor(open((outer_folder + run_events_file).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC)).get(),
        *events);
  if (status && arguments.summary) print_run_summary(events ? *events : "", json);
  const Result<> written = !status            ? status.error()
                           : manifest.empty() ? Result<>()
                                              : write_manifest(folder + run_requests_folder, manifest);
  fs::remove_all(folder, error);
  if (!written) print_note(written.error().message);
  return !written && (!status || *status == 0) ? exit_failed : end_like(*status);
}

}  // namespace kcache::core
