#include "daemon/toolkits/toolkit.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/sendfile.h>

#include <algorithm>
#include <filesystem>

#include "common/base/text.hpp"
#include "common/files/file_observer.hpp"
#include "common/os/draft_file.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

constexpr size_t max_libraries = 16;
constexpr size_t max_denied_calls = 16;
constexpr size_t longest_directory = 4096;
constexpr const char* store_advice =
    "Choose another --store, or for a personal daemon another XDG_CACHE_HOME";

}  // namespace

// std::filesystem::copy_file() would report a full disk as an input/output error.
bool copy_content(const std::string& from, int to) {
  const Descriptor original(open(from.c_str(), O_RDONLY | O_CLOEXEC));
  if (!original) return false;
  for (;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(sendfile(to, original.get(), nullptr, gibibyte));
    if (count <= 0) return count == 0;
  }
}

Error store_failure(const std::string& what, int error_number) {
  Error error = system_failure(what, error_number);
  if (error_number == ENOSPC || error_number == EDQUOT) error.message.append(". ").append(store_advice);
  return error;
}

Result<> check_place_for_copy(const std::string& folder, uint64_t bytes) {
  if (forbids_execution(folder)) {
    return Error{ErrorCode::io,
                 "cannot load a toolkit from " + folder + ", which is mounted noexec. " + store_advice};
  }
  // A file system without a limit has a capacity of 0.
  std::error_code error;
  if (const auto space = fs::space(folder, error); !error && space.capacity != 0 && space.available < bytes)
    return store_failure("cannot write " + format_size(bytes) + " in " + folder, ENOSPC);
  return {};
}

Result<ToolkitInfo> describe_toolkit(const Tool& tool, const std::vector<ToolkitFile>& files,
                                     const Settings& settings) {
  if (files.empty() || files.size() > (tool.companion_rules() != nullptr ? max_libraries : 1))
    return Error{ErrorCode::unknown_toolkit, "the files are not those of a toolkit"};
  ToolkitInfo info;
  info.tool_number = tool.info().number;
  const std::string& first_path = files.front().path;
  info.directory = first_path.substr(0, std::min(first_path.rfind('/'), longest_directory));
  for (const ToolkitFile& file : files) {
    const bool is_companion = !info.names.empty();
    const std::string name = is_companion ? file_name(file.path) : tool.library();
    if (is_companion) {
      if (const auto known = tool.companion_rules()->check_name(name); !known) return known.error();
    }
    if (std::ranges::count(info.names, name) > 0)
      return Error{ErrorCode::unknown_toolkit, "the toolkit has " + in_quotes(name) + " twice"};
    if (file.seen.signature.size > settings.max_toolkit_size - info.size) {
      return over_limit("the toolkit in " + info.directory, settings, &Settings::max_toolkit_size,
                        ErrorCode::unknown_toolkit);
    }
    info.names.push_back(name);
    info.size += file.seen.signature.size;
  }
  return info;
}

std::vector<std::string> libraries_in(const std::string& copy, const ToolkitInfo& info) {
  std::vector<std::string> paths;
  for (const std::string& name : info.names) paths.push_back(fs::path(copy) / name);
  return paths;
}

Error unusable_toolkit(const ToolkitInfo& info, const Error& cause) {
  return {ErrorCode::io, "cannot use the toolkit in " + info.directory + ": " + cause.message};
}

Toolkit::Toolkit(const Tool& tool, const Digest& key, ToolkitInfo info, std::vector<ToolkitFile> originals,
                 std::string copy, std::string worker_executable)
    : tool_(tool),
      key_(key),
      info_(std::move(info)),
      originals_(std::move(originals)),
      copy_(std::move(copy)),
      worker_executable_(std::move(worker_executable)),
      originals_need_no_mount_(
          std::none_of(originals_.begin(), originals_.end(), [](const ToolkitFile& file) {
            return may_be_in_image(file.seen.signature, file_system_of(file.path));
          })) {}

void Toolkit::note_denied_call(const std::string& name) {
  const Lock lock(findings_mutex_);
  if (denied_calls_.size() == max_denied_calls) return;
  const bool is_new = denied_calls_.insert(name).second;
  if (!is_new) return;
  spdlog::warn(
      "{} {} made the system call {}, which workers may not. Such requests are left to their clients",
      tool_.name(), compiler().version(), name);
}

std::set<std::string> Toolkit::denied_calls() const {
  const Lock lock(findings_mutex_);
  return denied_calls_;
}

void Toolkit::set_canary(CanaryState state, std::string failure) {
  const Lock lock(findings_mutex_);
  canary_failure_ = std::move(failure);
  canary_ = state;
}

std::string Toolkit::canary_failure() const {
  const Lock lock(findings_mutex_);
  return canary_failure_;
}

bool Toolkit::was_made_from(const std::vector<ToolkitFile>& files) const {
  const auto is_same_file = [this](const ToolkitFile& file, const ToolkitFile& original) {
    // A service with a mount namespace of its own sees the same file under another mount id.
    FileSignature expected = original.seen.signature;
    if (originals_need_no_mount_) expected.mount = file.seen.signature.mount;
    return original.seen.kind == FileKind::hashed && file.seen.kind != FileKind::unsettled &&
           file.seen.signature == expected;
  };
  return std::equal(files.begin(), files.end(), originals_.begin(), originals_.end(), is_same_file);
}

Result<std::shared_ptr<WarmParent>> Toolkit::parent() {
  const Lock lock(mutex_);
  if (parent_ && parent_->forker().is_alive() && parent_->is_intact()) return parent_;
  if (const auto usable = check_place_for_copy(fs::path(copy_).parent_path(), 0); !usable)
    return usable.error();
  const auto start = [&] {
    return WarmParent::start(worker_executable_, tool_, info_.from_administrator, key_,
                             libraries_in(copy_, info_));
  };
  // The parent checks the copy, and fails to start if that is missing, half-written or damaged. The copy is
  // then made anew.
  auto started = start();
  if (!started && !originals_.empty()) {
    if (const auto copied = make_copy(); !copied) return copied.error();
    started = start();
  }
  is_broken_ =
      !started && originals_.empty() && contains(started.error().message, "does not match its digest");
  if (!started) return unusable_toolkit(info_, started.error());
  parent_ = *started;
  return parent_;
}

Result<> Toolkit::learn_compiler() {
  const auto started = parent();
  if (!started) return started.error();
  info_.compiler = (*started)->compiler();
  return {};
}

void Toolkit::take_parent(std::shared_ptr<WarmParent> started) {
  started->note_new_folder(copy_);
  info_.compiler = started->compiler();
  const Lock lock(mutex_);
  parent_ = std::move(started);
}

void Toolkit::stop_parent() {
  const Lock lock(mutex_);
  parent_.reset();
}

// Each library is checked before it replaces the last copy, as the original may have been upgraded.
Result<> Toolkit::make_copy() const {
  std::error_code error;
  // A copy that is there already is replaced one file at a time, and needs less room.
  if (fs::create_directories(copy_, error)) {
    if (auto usable = check_place_for_copy(copy_, info_.size); !usable) {
      fs::remove(copy_, error);
      return usable;
    }
  }
  const auto failure = [&](int cause) {
    return store_failure("cannot copy the toolkit in " + info_.directory + " to " + copy_, cause);
  };
  if (error) return failure(error.value());
  const std::vector<std::string> targets = libraries_in(copy_, info_);
  for (size_t index = 0; index < targets.size(); ++index) {
    const ToolkitFile& original = originals_[index];
    // If the daemon is killed, the next one removes drafts with such a name.
    DraftFile draft(fs::path(copy_).replace_filename("draft-"), 0600);
    if (!draft || !copy_content(original.path, draft.descriptor())) return failure(errno);
    const bool is_unchanged =
        original.seen.kind == FileKind::hashed && signature_of(original.path) == original.seen.signature;
    if (!is_unchanged && FileObserver().observe(draft.path(), true).digest != original.seen.digest)
      return Error{ErrorCode::io, original.path + " has changed since kcached read it"};
    if (!draft.replace(targets[index])) return failure(errno);
  }
  return {};
}

}  // namespace kcache::core
