#pragma once

#include <memory>
#include <string>

#include "common/os/file_lock.hpp"
#include "daemon/store/database.hpp"

namespace kcache::core {

// The folder of a store, locked so that only one daemon uses it. The folder holds:
//
//   FORMAT            "kcache store N". It is outside the database, so a newer store is refused unopened.
//   lock              The file that a running daemon keeps locked.
//   rocksdb/          The entries: see records.hpp.
//   rocksdb.damaged/  The last database that could not be opened.
//   toolkits/KEY/     The private copy of each toolkit.
//   run/              A personal daemon's extra socket.
//
// Precompiled headers and arriving bundles take room there too, in files that have no name.
class StoreDirectory {
 public:
  // Creates the folder if it does not exist.
  static Result<std::unique_ptr<StoreDirectory>> open(const std::string& path);

  StoreDirectory(std::string path, FileLock lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  std::string toolkits() const { return path_ + "/toolkits"; }

  // Writes the current format, so that an earlier release refuses the store. Call it before any entry is
  // written or migrated.
  void raise_format() const;

  // If the database is damaged, this sets it aside and starts an empty one.
  Result<std::unique_ptr<Database>> open_database() const;

  Result<> set_database_aside(const std::string& why) const;
  // Returns false once someone has removed the folder.
  bool is_present() const;

 private:
  std::string path_;
  FileLock lock_;
};

}  // namespace kcache::core
