#include "daemon/compiler/toolkit.hpp"

#include <algorithm>
#include <filesystem>

#include "common/file_observer.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

constexpr size_t most_libraries = 16;

}  // namespace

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
      worker_executable_(std::move(worker_executable)) {}

bool Toolkit::was_made_from(const std::vector<ToolkitFile>& files) const {
  return std::equal(files.begin(), files.end(), originals_.begin(), originals_.end(),
                    [](const ToolkitFile& file, const ToolkitFile& original) {
                      // A service with a mount namespace of its own sees the same file under another mount
                      // id.
                      FileSignature own = original.seen.signature;
                      own.mount = file.seen.signature.mount;
                      return original.seen.kind == FileKind::hashed &&
                             file.seen.kind != FileKind::unsettled && file.seen.signature == own;
                    });
}

Result<std::shared_ptr<WarmParent>> Toolkit::parent() {
  const std::lock_guard lock(mutex_);
  if (parent_ && parent_->alive() && parent_->is_intact()) return parent_;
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
    if (!fs::copy_file(original.path, draft, error)) break;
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
  return system_failure("cannot copy the toolkit in " + info_.directory + " to " + copy_, cause);
}

std::vector<std::string> Toolkit::copied_libraries() const {
  std::vector<std::string> paths;
  for (const std::string& name : info_.names) paths.push_back(fs::path(copy_) / name);
  return paths;
}

}  // namespace kcache::core
