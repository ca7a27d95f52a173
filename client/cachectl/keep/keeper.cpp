#include "client/cachectl/keep/keeper.hpp"

#include <filesystem>

#include "client/gpu/driver.hpp"
#include "client/process/supervisor.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

// A file has settled when two looks this far apart find it the same.
constexpr std::chrono::seconds settling_time{2};
// Looking at a huge folder takes no more than this share of a core.
constexpr int rest_for_each_look = 20;

// The key has the path as it was given, since a link on the way may lead elsewhere in each container.
std::string absolute_folder(const std::string& given) {
  std::error_code error;
  std::string path = fs::absolute(given, error).lexically_normal();
  if (path.ends_with('/')) path.pop_back();
  return path;
}

// Tuned results differ between models of one architecture, so the name counts too.
FolderKey key_of_this_machine() {
  // The driver's threads must leave all signals to supervise().
  const SignalMaskKept mask;
  SignalMaskKept::block_all();
  const Driver* driver = Driver::get();
  if (driver == nullptr) return {};
  FolderKey key;
  key.driver = driver->version;
  if (const auto arch = driver->arch_of(0)) key.gpu = *arch + " " + driver->name_of_device(0);
  return key;
}

std::string text_of(const Moved& moved) {
  return counted(moved.files, "file", "files") + " (" + format_size(moved.bytes) + ")";
}

}  // namespace

Result<> check_keep_arguments(const KeepArguments& arguments) {
  for (const std::string& folder : arguments.folders) {
    std::error_code error;
    if (folder.empty() || absolute_folder(folder).empty() ||
        (fs::exists(folder, error) && !fs::is_directory(folder, error)))
      return Error::invalid("--keep needs a folder other than /, and " + in_quotes(folder) + " is none");
  }
  return {};
}

Keeper::Keeper(const KeepArguments& arguments, bool is_refresh) {
  if (arguments.folders.empty()) return;
  const FolderKey machine = key_of_this_machine();
  for (const std::string& folder : arguments.folders) {
    FolderKey key = machine;
    key.folder = absolute_folder(folder);
    key.text = arguments.key;
    Kept& kept = kept_.emplace_back(Kept{KeptFolder(std::move(key), arguments.excluded)});
    if (is_refresh) continue;
    if (const Result<Moved> restored = kept.folder.restore()) {
      kept.restored = *restored;
    } else {
      print_note("nothing was restored in " + kept.folder.path() + ": " + restored.error().message);
    }
  }
  const SignalMaskKept mask;
  SignalMaskKept::block_all();
  saver_ = std::jthread([this] { save_now_and_then(); });
}

void Keeper::save_now_and_then() {
  const std::future<void> end = command_end_.get_future();
  std::chrono::steady_clock::duration rest = settling_time;
  while (end.wait_for(rest) == std::future_status::timeout) {
    const auto start = std::chrono::steady_clock::now();
    // The last save tries again, and reports a failure.
    for (Kept& kept : kept_) static_cast<void>(kept.folder.save(KeptFolder::Files::settled));
    rest = std::clamp<decltype(rest)>(rest_for_each_look * (std::chrono::steady_clock::now() - start),
                                      settling_time, std::chrono::minutes(1));
  }
}

void Keeper::finish() {
  command_end_.set_value();
  saver_ = {};
  for (Kept& kept : kept_) {
    if (const auto saved = kept.folder.save(KeptFolder::Files::all); !saved)
      print_note("the changes in " + kept.folder.path() + " were not saved: " + saved.error().message);
  }
}

Json Keeper::report() const {
  Json folders = Json::array();
  for (const auto& [folder, restored] : kept_) {
    folders.push_back({{"folder", folder.path()},
                       {"restored_files", restored.files},
                       {"restored_bytes", restored.bytes},
                       {"saved_files", folder.saved().files},
                       {"saved_bytes", folder.saved().bytes}});
  }
  return folders;
}

void Keeper::print_summary() const {
  for (const auto& [folder, restored] : kept_)
    print_note(folder.path() + ": restored " + text_of(restored) + ", saved " + text_of(folder.saved()));
}

}  // namespace kcache::core
