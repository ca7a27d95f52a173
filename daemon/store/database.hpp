#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.hpp"

namespace kcache::core {

enum class Table {
  // Small values that change often.
  index,
  // Large values that are written once.
  outputs,
};

// Changes that happen together or not at all.
struct Batch {
  struct Change {
    Table table;
    std::string key;
    std::optional<std::string> value;
  };

  void put(Table table, std::string key, std::string value) {
    changes.push_back({table, std::move(key), std::move(value)});
  }
  void erase(Table table, std::string key) { changes.push_back({table, std::move(key), std::nullopt}); }

  std::vector<Change> changes;
};

// The one seam to RocksDB. Thread-safe, and every call may wait for the disk. A write that has
// returned survives the death of the process, though not that of the machine.
//
// An error is `damaged` if the files are bad, and `io` if the fault lies around them, as with a
// full disk. After an `io` error, writes are tried afresh at most once a second.
class Database {
 public:
  // Returns whether to go on.
  using Visitor = std::function<bool(std::string_view key, std::string_view value)>;

  // On a full disk it opens a database that exists for reading, and for writing once there is room.
  static Result<std::unique_ptr<Database>> open(const std::string& directory);
  virtual ~Database() = default;

  virtual Result<std::optional<std::string>> get(Table table, std::string_view key) = 0;
  virtual Result<> write(const Batch& batch) = 0;

  // Visits the keys of the index that start with `prefix` and are not below `from`, in order.
  virtual Result<> scan(std::string_view prefix, std::string_view from, const Visitor& visit) = 0;

  // Gives back the disk space of what was erased.
  virtual Result<> compact() = 0;
};

}  // namespace kcache::core
