#pragma once

#include "client/cachectl/keep/folder_scan.hpp"
#include "client/cachectl/keep/restoring.hpp"

namespace kcache::core {

// One folder that a run carries over from earlier runs, and on to later ones. One thread uses it at a time.
class KeptFolder {
 public:
  KeptFolder(FolderKey key, std::vector<std::string> excluded)
      : key_(std::move(key)), excluded_(std::move(excluded)) {}

  const std::string& path() const { return key_.folder; }

  // Call this before the command starts.
  Result<Moved> restore();

  // `settled` takes only what is as it was at the previous call, since the command may still be writing.
  enum class Files { settled, all };
  Result<> save(Files which);
  const Moved& saved() const { return saved_; }

 private:
  std::vector<std::string> changed_paths(const FolderScan& scan, Files which) const;
  Result<std::vector<KeptFile>> pack(const std::vector<std::string>& paths, const FolderScan& scan,
                                     const Listing& listing, Files which);
  Result<> publish(std::vector<KeptFile> changes, Listing listing);
  bool is_lost(const KeptFile& file) const;

  const FolderKey key_;
  const std::vector<std::string> excluded_;
  KeptStore store_;
  // These files need no saving for as long as their stamps stay the same.
  FolderScan unchanged_;
  FolderScan previous_scan_;
  PackSet lost_;
  Moved saved_;
};

}  // namespace kcache::core
