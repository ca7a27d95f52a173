#pragma once

#include "daemon/cluster/folder/bounded_calls.hpp"
#include "daemon/cluster/objects/object_store.hpp"

namespace kcache::core {

// The files of the back end for file://. The name "kcache:PREFIX:KIND:DIGEST" is the file
// "kcache/PREFIX/KIND/DI/GEST" below the root, and its time of modification is its last use.
//
// It relies only on what NFS and Lustre do across machines: rename() and link() are atomic, and opening a
// file or a folder shows its present state. It takes no lock. New files and folders get the permissions of
// the root, so a group that may write there can share it whatever its members' umasks.
//
// It is a value, and any call may block for ever.
class SharedFolder {
 public:
  using Progress = BoundedCalls::Progress;

  explicit SharedFolder(std::string root) : root_(std::move(root)) {}

  // Creates the root if need be.
  Result<> prepare(bool may_create) const;

  // These five are as in ObjectStore.
  Result<std::optional<ObjectStore::Object>> read(const std::string& name, const Progress& progress) const;
  Result<> write(const std::string& name, std::string_view bytes, const Progress& progress) const;
  Result<bool> look_for(const std::string& name, bool is_used) const;
  Result<bool> erase(const std::string& name) const;
  Result<bool> swap(const std::string& name, const ObjectStore::Version& version,
                    const std::optional<std::string>& bytes, const Progress& progress) const;

  Result<RemoteStore::Names> list(const std::string& prefix, const Progress& progress) const;
  // Removes what dead nodes have left behind. If the rest exceeds the limit, it removes the least recently
  // used files until a tenth of that is free. It never touches a file whose path is not one that kcache
  // makes.
  Result<> sweep(uint64_t limit, const Progress& progress) const;

 private:
  enum class Placing { replace, create };

  std::string path_of(const std::string& name) const;
  Result<mode_t> make_folders_for(const std::string& path) const;
  Result<bool> place(const std::string& path, std::string_view bytes, Placing placing) const;

  std::string root_;
};

}  // namespace kcache::core
