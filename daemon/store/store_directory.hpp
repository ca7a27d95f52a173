#pragma once

#include <memory>
#include <string>

#include "common/file_lock.hpp"
#include "daemon/store/database.hpp"

namespace kcache::core {

// The folder of a store, held for one daemon:
//
//   FORMAT            "kcache store N". Outside the database, so that a newer store is refused unopened.
//   lock              Held while a daemon runs.
//   rocksdb/          The entries: see records.hpp.
//   rocksdb.damaged/  The last database that could not be opened.
//   toolkits/KEY/     The private copy of each toolkit.
//   run/              A personal daemon's extra socket.
//
// Precompiled headers and arriving bundles take room there too, in files that have no name.
class StoreDirectory {
 public:
  static constexpr int format_version = 1;

  // Creates it if need be.
  static Result<std::unique_ptr<StoreDirectory>> open(const std::string& path);

  StoreDirectory(std::string path, FileLock lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  std::string toolkits() const { return path_ + "/toolkits"; }

  // A damaged database is set aside, and an empty one started.
  Result<std::unique_ptr<Database>> open_database() const;

  Result<> set_database_aside(const std::string& why) const;
  // False once someone has removed the folder.
  bool is_present() const;

 private:
  std::string path_;
  FileLock lock_;
};

}  // namespace kcache::core
