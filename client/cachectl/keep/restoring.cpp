#include "client/cachectl/keep/restoring.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <set>
#include <thread>
#include <unordered_map>

#include "client/cachectl/keep/folder_scan.hpp"
#include "client/cachectl/output/report.hpp"
#include "common/base/mutex.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/os/draft_file.hpp"

namespace kcache::core {
namespace {

// While one thread waits for a pack, which may come from the cluster, the others write.
constexpr size_t restoring_threads = 4;

// These files end in the same pack, so that it is fetched once. Any earlier piece fills a pack of its own.
using FileGroup = std::vector<const KeptFile*>;

// A job that deletes a folder cannot delete the missed files in it, since it has never had them.
bool has_lost_its_folder(const KeptFile& file, const Listing& listing) {
  if (!file.was_missed || !contains(file.path, "/")) return false;
  const KeptFile* folder = listing.find(file.path.substr(0, file.path.rfind('/')));
  return folder == nullptr || !S_ISDIR(folder->mode);
}

class Restorer {
 public:
  Restorer(const std::string& folder, PackSet& lost) : folder_(folder), lost_(lost) {}

  Result<Moved> restore(const Listing& listing, const std::vector<std::string>& excluded) {
    std::unordered_map<Digest, FileGroup, DigestHash> by_pack;
    for (const auto& [path, file] : listing.files()) {
      if (file.is_deleted() || has_lost_its_folder(file, listing) || is_excluded(path, excluded)) continue;
      if (!make_parents(path) || FileStamp::of(at(path))) continue;
      if (S_ISDIR(file.mode)) {
        make_folder(path, file.mode);
      } else {
        by_pack[file.pieces.empty() ? Digest() : file.pieces.back().pack].push_back(&file);
        all_bytes_ += file.size();
      }
    }
    for (auto& [pack, group] : by_pack) groups_.push_back(std::move(group));
    {
      std::vector<std::jthread> threads;
      while (threads.size() < std::min(restoring_threads, groups_.size()))
        threads.emplace_back([this] { work(); });
    }
    const Lock lock(mutex_);
    if (!failure_) return moved_;
    for (const KeptFile* file : made_) unlink(at(file->path).c_str());
    // Some frameworks take a folder's being there for a sign that it is filled.
    for (const std::string& path : made_folders_) rmdir(at(path).c_str());
    return *failure_;
  }

 private:
  std::string at(const std::string& path) const { return folder_ + "/" + path; }

  // Returns false if something other than a real folder is in the way, such as a link that leads outside.
  bool make_folder(const std::string& path, mode_t mode) {
    if (real_folders_.contains(path)) return true;
    if (mkdir(at(path).c_str(), (mode & ACCESSPERMS) | S_IRWXU) == 0) made_folders_.insert(path);
    const auto stamp = FileStamp::of(at(path));
    return stamp && S_ISDIR(stamp->mode) && real_folders_.insert(path).second;
  }

  bool make_parents(const std::string& path) {
    for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
      if (!make_folder(path.substr(0, end), ACCESSPERMS)) return false;
    }
    return true;
  }

  void work() {
    KeptStore store;
    for (size_t index = next_group_++; index < groups_.size(); index = next_group_++) {
      const FileGroup& group = groups_[index];
      const auto& pieces = group.front()->pieces;
      const Result<Pack> last = pieces.empty() ? Pack() : fetch(store, pieces.back().pack);
      for (const KeptFile* file : group) {
        const Result<bool> made = last ? make(*file, store, *last) : last.error();
        if (!made && file->was_missed && made.error().code == ErrorCode::not_found) continue;
        if (!note(*file, made)) break;
      }
    }
  }

  Result<Pack> fetch(KeptStore& store, const Digest& name) {
    Result<Pack> pack = store.get_pack(name);
    if (pack) return pack;
    const Lock lock(mutex_);
    // All the lost packs are wanted, so that one save repairs the folder. Other failures would only repeat.
    if (pack.error().code == ErrorCode::not_found) {
      lost_.insert(name);
    } else {
      next_group_ = groups_.size();
    }
    return pack;
  }

  // Returns false if another rank has made the file meanwhile.
  Result<bool> make(const KeptFile& file, KeptStore& store, const Pack& last) {
    const std::string path = at(file.path);
    const auto failed = [&]() -> Result<bool> {
      const int cause = errno;
      if (cause == EEXIST) return false;
      return system_failure("cannot write " + path, cause);
    };
    constexpr int64_t second = 1'000'000'000;
    const timespec times[] = {{0, UTIME_OMIT},
                              {file.modified_ns / second, std::max<int64_t>(file.modified_ns % second, 0)}};
    if (S_ISLNK(file.mode)) {
      if (!stays_inside(folder_, file.path, file.link_target)) return false;
      if (symlink(file.link_target.c_str(), path.c_str()) != 0) return failed();
      utimensat(AT_FDCWD, path.c_str(), times, AT_SYMLINK_NOFOLLOW);
      return true;
    }
    DraftFile draft(path.substr(0, path.rfind('/') + 1) + restoring_prefix, S_IRUSR | S_IWUSR);
    if (!draft) return failed();
    for (const PackedPiece& piece : file.pieces) {
      const bool is_last = &piece == &file.pieces.back();
      const Result<Pack> earlier = is_last ? Pack() : fetch(store, piece.pack);
      if (!earlier) return earlier.error();
      const std::string_view bytes = (is_last ? last : *earlier).bytes();
      if (piece.offset > bytes.size() || piece.size > bytes.size() - piece.offset)
        return Error{ErrorCode::damaged, "the listing of " + path + " is damaged"};
      if (!write_all(draft.descriptor(), bytes.substr(piece.offset, piece.size))) return failed();
    }
    if (fchmod(draft.descriptor(), file.mode & ACCESSPERMS) != 0 ||
        futimens(draft.descriptor(), times) != 0 || !draft.create(path))
      return failed();
    return true;
  }

  bool note(const KeptFile& file, const Result<bool>& made) {
    const Lock lock(mutex_);
    if (!made) {
      if (!failure_) failure_ = made.error();
    } else if (*made) {
      made_.push_back(&file);
      moved_.files += S_ISREG(file.mode) ? 1 : 0;
      moved_.bytes += file.size();
      progress_.show(format_size(moved_.bytes) + " of " + format_size(all_bytes_));
    }
    return static_cast<bool>(made);
  }

  const std::string& folder_;
  std::set<std::string> real_folders_;
  // In this order, a folder comes after those inside it.
  std::set<std::string, std::greater<>> made_folders_;
  std::vector<FileGroup> groups_;
  uint64_t all_bytes_ = 0;
  std::atomic<size_t> next_group_ = 0;

  Mutex mutex_;
  PackSet& lost_ KCACHE_GUARDED_BY(mutex_);
  std::vector<const KeptFile*> made_ KCACHE_GUARDED_BY(mutex_);
  Moved moved_ KCACHE_GUARDED_BY(mutex_);
  std::optional<Error> failure_ KCACHE_GUARDED_BY(mutex_);
  Progress progress_ KCACHE_GUARDED_BY(mutex_){"restoring"};
};

}  // namespace

Result<Moved> restore_files(const std::string& folder, const Listing& listing,
                            const std::vector<std::string>& excluded, PackSet& lost) {
  if (listing.files().empty()) return Moved();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return system_failure("cannot create " + folder, error.value());
  return Restorer(folder, lost).restore(listing, excluded);
}

}  // namespace kcache::core
