#include "client/core/build_dependencies.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <optional>

#include "common/base/text.hpp"
#include "common/files/file_observer.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

// Returns nothing for a folder that cannot be read, or that has so many names that reading them would be
// slow.
std::optional<std::set<std::string>> names_in(const fs::path& folder) {
  constexpr size_t max_names = 4096;
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator file(folder, error); file != fs::directory_iterator(); file.increment(error)) {
    if (names.size() == max_names) return std::nullopt;
    names.insert(file->path().filename());
  }
  if (error) return std::nullopt;
  return names;
}

// For a symbolic link, this is when the link itself was made.
uint64_t own_change_time(const std::string& path) {
  struct stat status {};
  lstat(path.c_str(), &status);
  return (std::chrono::seconds(status.st_ctim.tv_sec) + std::chrono::nanoseconds(status.st_ctim.tv_nsec))
      .count();
}

// Removing a file changes the folder that it was in. If that has gone too, one above it has changed.
bool may_have_been_removed(const std::string& absent_path, uint64_t started_ns) {
  constexpr int max_links = 40;
  std::error_code error;
  fs::path path = fs::absolute(absent_path, error);
  for (int links = 0; path.has_relative_path() && !fs::exists(path, error);) {
    const bool follows = fs::is_symlink(path, error) && ++links <= max_links;
    path = follows ? path.parent_path() / fs::read_symlink(path, error) : path.parent_path();
  }
  return own_change_time(fs::canonical(path, error)) > started_ns;
}

bool is_unchanged(const std::string& path, const Observation& before, const Observation& now,
                  uint64_t started_ns) {
  if (!is_regular(now.kind)) return now.kind == before.kind;
  if (!is_regular(before.kind) || now.digest != before.digest) return false;
  // A path may have been added only after the compiler had read it, so the time of a change counts too.
  return std::max(now.signature.ctime_ns, own_change_time(path)) <= started_ns;
}

}  // namespace

BuildDependencies::BuildDependencies(uint64_t max_file_bytes)
    : max_file_bytes_(max_file_bytes),
      started_ns_(std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count()) {
  std::error_code error;
  for (const fs::path& folder : {fs::current_path(error), fs::temp_directory_path(error)}) {
    if (auto names = names_in(folder)) listings_.emplace(folder, std::move(*names));
  }
}

bool BuildDependencies::was_absent_at_start(const std::string& path) const {
  std::error_code error;
  const fs::path whole = fs::absolute(path, error);
  // After a symbolic link, ".." may lead anywhere.
  if (std::find(whole.begin(), whole.end(), "..") != whole.end()) return false;
  return std::ranges::any_of(listings_, [normal = whole.lexically_normal()](const auto& listing) {
    const fs::path below = normal.lexically_relative(listing.first);
    return !below.empty() && *below.begin() != ".." && !listing.second.contains(*below.begin());
  });
}

void BuildDependencies::add(const std::string& path) {
  if (seen_.contains(path)) return;
  seen_[path] = FileObserver(max_file_bytes_).observe(path, /*want_digest=*/true);
  if (!is_regular(seen_[path].kind) && !was_absent_at_start(path) && may_have_been_removed(path, started_ns_))
    perhaps_removed_.insert(path);
}

Result<> BuildDependencies::fill_in(Supply& supply) const {
  FileObserver observer(max_file_bytes_);
  for (const auto& [path, before] : seen_) {
    const Observation now = observer.observe(path, /*want_digest=*/true);
    if (!is_comparable(now)) {
      return Error{ErrorCode::unsupported,
                   in_quotes(path) +
                       " cannot be compared later: it is a special file, is larger than "
                       "max-file-size, or could not be read"};
    }
    if (now.kind == FileKind::directory)
      return Error{ErrorCode::unsupported, in_quotes(path) + " is a folder. Name the files in it instead"};
    if (!is_unchanged(path, before, now, started_ns_))
      return Error{ErrorCode::unsupported, in_quotes(path) + " changed during the build"};
    if (perhaps_removed_.contains(path)) {
      return Error{ErrorCode::unsupported,
                   in_quotes(path) + " may have been removed during the build, as its folder had changed. " +
                       "Name it before the build writes there, or have the build write elsewhere"};
    }
    supply.probes.add(path);
    supply.observations.push_back(now);
  }
  return {};
}

}  // namespace kcache::core
