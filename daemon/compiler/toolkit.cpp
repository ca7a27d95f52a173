#include "daemon/compiler/toolkit.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/sendfile.h>

#include <algorithm>
#include <filesystem>

#include "common/file_observer.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

constexpr size_t most_libraries = 16;
constexpr size_t most_denied_calls = 16;
constexpr const char* store_advice =
    "Choose another --store, or for a personal daemon another XDG_CACHE_HOME";

// std::filesystem::copy_file() would report a full disk as an input/output error.
bool copy_to_new_file(const std::string& from, const std::string& to) {
  const Descriptor original(open(from.c_str(), O_RDONLY | O_CLOEXEC));
  Descriptor copy(original ? open(to.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1);
  if (!copy) return false;
  for (ssize_t count = 1; count != 0;) {
    count = TEMP_FAILURE_RETRY(sendfile(copy.get(), original.get(), nullptr, gibibyte));
    if (count < 0) return false;
  }
  return close(copy.release()) == 0;
}

}  // namespace

Error store_failure(const std::string& what, int error_number) {
  Error error = system_failure(what, error_number);
  if (error_number == ENOSPC || error_number == EDQUOT) error.message.append(". ").append(store_advice);
  return error;
}

Result<ToolkitInfo> describe_toolkit(Tool tool, const std::vector<ToolkitFile>& files,
                                     const Settings& settings) {
  if (files.empty() || files.size() > (tool == Tool::nvrtc ? most_libraries : 1))
    return Error{ErrorCode::unknown_toolkit, "the files are not those of a toolkit"};
  ToolkitInfo info;
  info.tool = tool;
  info.directory = files.front().path.substr(0, std::min<size_t>(files.front().path.rfind('/'), 4096));
  for (const ToolkitFile& file : files) {
    const std::string name = info.names.empty() ? library_of(tool) : file_name(file.path);
    if (!info.names.empty() &&
        (!is_builtins_name(name) || std::count(info.names.begin(), info.names.end(), name) > 0)) {
      return Error{ErrorCode::unknown_toolkit, in_quotes(name) + " is not the name of NVRTC's builtins"};
    }
    if (file.seen.signature.size > settings.max_toolkit_size - info.size) {
      return over_limit("the toolkit in " + info.directory, settings, &Settings::max_toolkit_size,
                        ErrorCode::unknown_toolkit);
    }
    info.names.push_back(name);
    info.size += file.seen.signature.size;
  }
  return info;
}

Toolkit::Toolkit(const Digest& key, ToolkitInfo info, std::vector<ToolkitFile> originals, std::string copy,
                 std::string worker_executable)
    : key_(key),
      info_(std::move(info)),
      originals_(std::move(originals)),
      copy_(std::move(copy)),
      worker_executable_(std::move(worker_executable)),
      originals_need_no_mount_(
          std::none_of(originals_.begin(), originals_.end(), [](const ToolkitFile& file) {
            return may_be_in_image(file.seen.signature, file_system_of(file.path));
          })) {}

void Toolkit::note_denied_call(const std::string& name) {
  const std::lock_guard lock(denied_calls_mutex_);
  if (denied_calls_.size() == most_denied_calls || !denied_calls_.insert(name).second) return;
  spdlog::warn(
      "{} {} made the system call {}, which workers may not. Such requests are left to their clients",
      name_of(info_.tool), compiler().version(), name);
}

std::set<std::string> Toolkit::denied_calls() const {
  const std::lock_guard lock(denied_calls_mutex_);
  return denied_calls_;
}

bool Toolkit::was_made_from(const std::vector<ToolkitFile>& files) const {
  return std::equal(files.begin(), files.end(), originals_.begin(), originals_.end(),
                    [this](const ToolkitFile& file, const ToolkitFile& original) {
                      // A service with a mount namespace of its own sees the same file under another mount
                      // id.
                      FileSignature own = original.seen.signature;
                      if (originals_need_no_mount_) own.mount = file.seen.signature.mount;
                      return original.seen.kind == FileKind::hashed &&
                             file.seen.kind != FileKind::unsettled && file.seen.signature == own;
                    });
}

Result<std::shared_ptr<WarmParent>> Toolkit::parent() {
  const std::lock_guard lock(mutex_);
  if (parent_ && parent_->alive() && parent_->is_intact()) return parent_;
  if (const std::string folder = fs::path(copy_).parent_path(); forbids_execution(folder)) {
    return Error{ErrorCode::io,
                 "cannot load a toolkit from " + folder + ", which is mounted noexec. " + store_advice};
  }
  const auto start = [&] {
    return WarmParent::start(worker_executable_, info_.tool, info_.from_administrator, key_,
                             copied_libraries());
  };
  // The parent checks the copy. So one that is missing, half-written or damaged is made anew here.
  auto started = start();
  if (!started && !originals_.empty()) {
    if (const auto copied = make_copy(); !copied) return copied.error();
    started = start();
  }
  is_broken_ =
      !started && originals_.empty() && contains(started.error().message, "does not match its digest");
  if (!started)
    return Error{ErrorCode::io,
                 "cannot use the toolkit in " + info_.directory + ": " + started.error().message};
  parent_ = *started;
  return parent_;
}

Result<> Toolkit::learn_compiler() {
  const auto started = parent();
  if (!started) return started.error();
  info_.compiler = (*started)->compiler();
  return {};
}

void Toolkit::stop_parent() {
  const std::lock_guard lock(mutex_);
  parent_.reset();
}

// Each library is checked before it replaces the last copy, as the original may have been upgraded.
Result<> Toolkit::make_copy() const {
  std::error_code error;
  fs::create_directories(copy_, error);
  const std::string draft = fs::path(copy_) / "draft";
  const std::vector<std::string> targets = copied_libraries();
  for (size_t index = 0; index < targets.size() && !error; ++index) {
    const ToolkitFile& original = originals_[index];
    fs::remove(draft, error);
    if (!copy_to_new_file(original.path, draft)) {
      error.assign(errno, std::generic_category());
      break;
    }
    const bool is_unchanged =
        original.seen.kind == FileKind::hashed && signature_of(original.path) == original.seen.signature;
    if (!is_unchanged && FileObserver().observe(draft, true).digest != original.seen.digest) {
      fs::remove(draft, error);
      return Error{ErrorCode::io, original.path + " has changed since kcached read it"};
    }
    fs::rename(draft, targets[index], error);
  }
  if (!error) return {};
  const int cause = error.value();
  fs::remove(draft, error);
  return store_failure("cannot copy the toolkit in " + info_.directory + " to " + copy_, cause);
}

std::vector<std::string> Toolkit::copied_libraries() const {
  std::vector<std::string> paths;
  for (const std::string& name : info_.names) paths.push_back(fs::path(copy_) / name);
  return paths;
}

}  // namespace kcache::core
