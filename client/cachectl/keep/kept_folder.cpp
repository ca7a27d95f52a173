#include "client/cachectl/keep/kept_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "client/cachectl/keep/packer.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/transport/endpoints.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/file_lock.hpp"

namespace kcache::core {
namespace {

std::optional<FileStamp> stamp_in(const FolderScan& scan, const std::string& path) {
  const auto found = scan.find(path);
  return found != scan.end() ? std::optional(found->second) : std::nullopt;
}

// The ranks of a node restore and scan a folder in turn. One would otherwise see files that another's failed
// restore then takes back, and hold them for deleted. A rank that has been stopped is not awaited for ever.
Result<FileLock> take_turn(const std::string& folder) {
  const Result<std::string> locks = private_folder();
  if (!locks) return locks.error();
  const std::string path = *locks + "/keep-" + content_digest(folder).hex() + ".lock";
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(5);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    Result<FileLock> lock = FileLock::acquire(path);
    if (lock || lock.error().code != ErrorCode::busy || std::chrono::steady_clock::now() > deadline)
      return lock;
  }
}

Result<FolderScan> scan_in_turn(const std::string& folder, const std::vector<std::string>& excluded) {
  const Result<FileLock> turn = take_turn(folder);
  return scan_folder(folder, excluded);
}

}  // namespace

Result<Moved> KeptFolder::restore() {
  const Result<Listing> listing = store_.get_listing(key_);
  if (!listing) return listing.error();
  const Result<FileLock> turn = take_turn(path());
  Result<Moved> restored = restore_files(path(), *listing, excluded_, lost_);
  Result<FolderScan> scan = scan_folder(path(), excluded_);
  if (!scan) return scan.error();
  previous_scan_ = std::move(*scan);
  for (const auto& [name, stamp] : previous_scan_) {
    const KeptFile* kept = listing->find(name);
    if (kept == nullptr) continue;
    // No file has this stamp, so it is saved again, or else its deletion is.
    if (is_lost(*kept)) {
      unchanged_.emplace(name, FileStamp());
      continue;
    }
    // A file that was there before the command, as in an image, must not undo what a job has done since.
    const bool is_resized = S_ISREG(stamp.mode) && stamp.size != kept->size();
    const bool is_newer =
        stamp.modified_ns > kept->modified_ns || (stamp.modified_ns == kept->modified_ns && is_resized);
    if (kept->is_deleted() || !is_newer) unchanged_.emplace(name, stamp);
  }
  return restored;
}

Result<> KeptFolder::save(Files which) {
  Result<FolderScan> scan = scan_in_turn(path(), excluded_);
  if (!scan) return scan.error();
  const std::vector<std::string> paths = changed_paths(*scan, which);
  previous_scan_ = std::move(*scan);
  const bool repairs = which == Files::all && !lost_.empty();
  if (paths.empty() && !repairs) return {};

  Result<Listing> listing = store_.get_listing(key_);
  if (!listing) return listing.error();
  Result<std::vector<KeptFile>> changes = pack(paths, previous_scan_, *listing, which);
  if (!changes) return changes.error();
  std::vector<std::string> done;
  for (const KeptFile& file : *changes) done.push_back(file.path);
  std::erase_if(*changes, [&](const KeptFile& file) {
    const KeptFile* kept = listing->find(file.path);
    return kept == nullptr ? file.is_deleted() : kept->is_same_as(file) && !is_lost(*kept);
  });
  // What has been lost, and has not been made again, would keep every later run from restoring.
  for (const auto& [name, file] : listing->files()) {
    if (!repairs || file.was_missed || !is_lost(file)) continue;
    if (previous_scan_.contains(name) || unchanged_.contains(name)) continue;
    changes->emplace_back(file).was_missed = true;
  }
  if (auto published = publish(std::move(*changes), std::move(*listing)); !published) return published;
  for (const std::string& name : done) {
    unchanged_.erase(name);
    if (const auto stamp = stamp_in(previous_scan_, name)) unchanged_.emplace(name, *stamp);
  }
  return {};
}

std::vector<std::string> KeptFolder::changed_paths(const FolderScan& scan, Files which) const {
  std::vector<std::string> paths;
  for (const auto& [name, stamp] : scan) {
    if (stamp_in(unchanged_, name) != stamp) paths.push_back(name);
  }
  for (const auto& [name, stamp] : unchanged_) {
    if (!scan.contains(name)) paths.push_back(name);
  }
  if (which == Files::settled)
    std::erase_if(paths, [&](const std::string& name) {
      return stamp_in(scan, name) != stamp_in(previous_scan_, name);
    });
  return paths;
}

// Leaves out a file that changes while it is read, or that cannot be opened.
Result<std::vector<KeptFile>> KeptFolder::pack(const std::vector<std::string>& paths, const FolderScan& scan,
                                               const Listing& listing, Files which) {
  Packer packer(store_, listing, lost_);
  std::vector<KeptFile> files;
  Progress progress("saving");
  for (const std::string& name : paths) {
    // Until the command has ended, the terminal is its own.
    if (which == Files::all) progress.show(files.size(), paths.size());
    const std::string whole = path() + "/" + name;
    const FileStamp stamp = stamp_in(scan, name).value_or(FileStamp());
    KeptFile file{name, 0, stamp.mode, stamp.modified_ns};
    if (S_ISLNK(stamp.mode)) {
      std::error_code error;
      file.link_target = std::filesystem::read_symlink(whole, error);
      if (!stays_inside(path(), name, file.link_target)) file = {name};
    } else if (S_ISREG(stamp.mode)) {
      const Descriptor opened(open(whole.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
      if (!opened || FileStamp::of(whole) != stamp) continue;
      Result<std::vector<PackedPiece>> pieces = packer.add(opened.get());
      if (!pieces) return pieces.error();
      if (FileStamp::of(whole) != stamp) continue;
      file.pieces = std::move(*pieces);
    }
    files.push_back(std::move(file));
  }
  if (auto finished = packer.finish(); !finished) return finished.error();
  for (KeptFile& file : files) packer.locate(file.pieces);
  return files;
}

Result<> KeptFolder::publish(std::vector<KeptFile> changes, Listing listing) {
  if (changes.empty()) return {};
  Moved moved = saved_;
  for (const KeptFile& file : changes) {
    if (file.was_missed) continue;
    moved.files += S_ISREG(file.mode) ? 1 : 0;
    moved.bytes += file.size();
  }
  const std::string label = listing.change(std::move(changes));
  if (auto stored = store_.put_listing(key_, label, listing); !stored) return stored;
  saved_ = moved;
  return {};
}

bool KeptFolder::is_lost(const KeptFile& file) const {
  return file.was_missed || std::ranges::any_of(file.pieces, [&](const PackedPiece& piece) {
           return lost_.contains(piece.pack);
         });
}

}  // namespace kcache::core
