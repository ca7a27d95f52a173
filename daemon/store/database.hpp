#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/record.hpp"
#include "common/base/result.hpp"

namespace kcache::core {

enum class Table {
  // This table holds small values that change often.
  index,
  // This table holds large values that are written once.
  outputs,
};

// A batch is a list of changes that happen together or not at all.
struct Batch {
  struct Change {
    Table table;
    std::string key;
    // A change without a value erases the key.
    std::optional<std::string> value;
  };

  void put(Table table, std::string key, std::string value) {
    changes.push_back({table, std::move(key), std::move(value)});
  }
  void erase(Table table, std::string key) { changes.push_back({table, std::move(key), std::nullopt}); }

  std::vector<Change> changes;
};

// A key-value database, and the daemon's only interface to RocksDB. It is thread-safe, and every call may
// wait for the disk. A write that has returned survives a crash of the process, but not one of the machine.
//
// An error is `damaged` if the files are bad, and `io` if the cause lies elsewhere, as with a full disk.
// After an `io` error, writing is tried again at most once a second.
class Database {
 public:
  // A visitor returns whether the scan should go on.
  using Visitor = std::function<bool(std::string_view key, std::string_view value)>;

  // If the disk is full, an existing database is opened for reading only. It becomes writable once there is
  // room.
  static Result<std::unique_ptr<Database>> open(const std::string& directory);
  virtual ~Database() = default;

  virtual Result<std::optional<std::string>> get(Table table, std::string_view key) = 0;
  // Lends the value to `use`, if there is one. A database overrides this if that saves a copy.
  virtual Result<> lend(Table table, std::string_view key, const std::function<void(std::string_view)>& use) {
    const auto value = get(table, key);
    if (!value) return value.error();
    if (*value) use(**value);
    return {};
  }
  virtual Result<> write(const Batch& batch) = 0;

  // Visits the keys of the index that start with `prefix` and are not below `from`, in order.
  virtual Result<> scan(std::string_view prefix, std::string_view from, const Visitor& visit) = 0;

  // Gives back the disk space of what was erased.
  virtual Result<> compact() = 0;
};

// A row that is damaged reads as missing, so that writing it again repairs it.
template <typename T>
Result<std::optional<T>> read_record(Database& database, std::string_view row) {
  const auto value = database.get(Table::index, row);
  if (!value && value.error().code != ErrorCode::damaged) return value.error();
  if (!value || !*value) return std::optional<T>();
  return decode_record<T>(**value);
}

}  // namespace kcache::core
