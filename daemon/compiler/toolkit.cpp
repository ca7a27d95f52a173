#include "daemon/compiler/toolkit.hpp"

#include <algorithm>
#include <filesystem>

#include "common/file_observer.hpp"
#include "common/keys.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

void remove_other_copies(const std::string& copies, const Toolkits& toolkits) {
  std::error_code error;
  for (fs::directory_iterator copy(copies, error), end; !error && copy != end; copy.increment(error)) {
    const std::string name = copy->path().filename();
    const bool is_copy =
        name.size() == 2 * Digest::size && name.find_first_not_of("0123456789abcdef") == std::string::npos;
    const bool in_use = std::any_of(toolkits.begin(), toolkits.end(),
                                    [&](const auto& one) { return one->key().hex() == name; });
    std::error_code ignored;
    if (is_copy && !in_use) fs::remove_all(copy->path(), ignored);
  }
}

}  // namespace

Result<std::shared_ptr<Toolkit>> Toolkit::open(const ToolkitFiles& files, const std::string& copies,
                                               const std::string& worker_executable,
                                               const Settings& settings) {
  auto toolkit = std::make_shared<Toolkit>();
  toolkit->original_ = files;
  toolkit->worker_executable_ = worker_executable;
  std::vector<Digest> digests;
  uint64_t room = settings.max_toolkit_size;
  for (const std::string& path : files.libraries) {
    const Observation seen = FileObserver(room).observe(path, true);
    if (seen.kind == FileKind::too_large) {
      return over_limit("the toolkit in " + files.directory, settings, &Settings::max_toolkit_size);
    }
    if (!has_digest(seen.kind)) {
      return system_failure("cannot read " + path,
                            errno_of_kind(seen.kind) != 0 ? errno_of_kind(seen.kind) : EIO);
    }
    room -= seen.signature.size;
    digests.push_back(seen.digest);
    toolkit->seen_.push_back(seen);
  }
  toolkit->key_ = toolkit_key(digests);
  toolkit->copy_ = fs::path(copies) / toolkit->key_.hex();
  const auto parent = toolkit->parent();
  if (!parent) return parent.error();
  toolkit->compiler_ = (*parent)->compiler();
  return toolkit;
}

bool Toolkit::was_made_from(const std::vector<ToolkitFile>& files) const {
  return std::equal(files.begin(), files.end(), seen_.begin(), seen_.end(),
                    [](const ToolkitFile& file, Observation own) {
                      // A service with a mount namespace of its own sees the same file under another mount
                      // id.
                      own.signature.mount = file.seen.signature.mount;
                      return own.kind == FileKind::hashed && file.seen.kind != FileKind::unsettled &&
                             file.seen.signature == own.signature;
                    });
}

Result<std::shared_ptr<WarmParent>> Toolkit::parent() {
  const std::lock_guard lock(mutex_);
  if (parent_ && parent_->alive()) return parent_;
  // The parent checks the copy. So one that is missing, half-written or damaged is made anew here.
  auto started = WarmParent::start(worker_executable_, key_, copied_libraries());
  if (!started) {
    if (const auto copied = make_copy(); !copied) return copied.error();
    started = WarmParent::start(worker_executable_, key_, copied_libraries());
  }
  if (!started)
    return Error{ErrorCode::io, "cannot use the toolkit in " + directory() + ": " + started.error().message};
  parent_ = *started;
  return parent_;
}

// Each library is checked before it replaces the last copy, as the original may have been upgraded.
Result<> Toolkit::make_copy() const {
  std::error_code error;
  fs::create_directories(copy_, error);
  const std::string draft = fs::path(copy_) / "draft";
  const std::vector<std::string> targets = copied_libraries();
  for (size_t index = 0; index < targets.size() && !error; ++index) {
    fs::remove(draft, error);
    if (!fs::copy_file(original_.libraries[index], draft, error)) break;
    if (FileObserver().observe(draft, true).digest != seen_[index].digest) {
      fs::remove(draft, error);
      return Error{ErrorCode::io,
                   original_.libraries[index] + " has changed since kcached read it. Restart kcached"};
    }
    fs::rename(draft, targets[index], error);
  }
  if (error)
    return system_failure("cannot copy the toolkit in " + directory() + " to " + copy_, error.value());
  return {};
}

std::vector<std::string> Toolkit::copied_libraries() const {
  std::vector<std::string> paths;
  paths.reserve(original_.libraries.size());
  for (const std::string& library : original_.libraries)
    paths.push_back(fs::path(copy_) / fs::path(library).filename());
  return paths;
}

Result<Toolkits> open_toolkits(const Settings& settings, const std::string& copies,
                               const std::string& worker_executable) {
  std::vector<Result<ToolkitFiles>> found;
  for (const std::string& directory : settings.toolkits) found.push_back(find_toolkit(directory));
  if (found.empty()) found.push_back(find_any_toolkit());
  Toolkits toolkits;
  for (const auto& files : found) {
    if (!files) return files.error();
    const auto toolkit = Toolkit::open(*files, copies, worker_executable, settings);
    if (!toolkit) return toolkit.error();
    toolkits.push_back(*toolkit);
  }
  remove_other_copies(copies, toolkits);
  return toolkits;
}

}  // namespace kcache::core
