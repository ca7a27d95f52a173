#include "daemon/store/database.hpp"

#include <rocksdb/cache.h>
#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/env.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <mutex>

#include "common/text.hpp"
#include "common/units.hpp"

namespace kcache::core {
namespace {

Error error_of(const rocksdb::Status& status) {
  const bool damaged = status.IsCorruption() || status.IsInvalidArgument() || status.IsNotSupported() ||
                       status.IsPathNotFound() || status.IsNotFound();
  return {damaged ? ErrorCode::damaged : ErrorCode::io, status.ToString()};
}

Result<> result_of(const rocksdb::Status& status) {
  return status.ok() ? Result<>() : error_of(status);
}

// RocksDB's own log file is not used: once a write to it has failed on a full disk, the next one aborts.
class DaemonLog final : public rocksdb::Logger {
 public:
  DaemonLog() : Logger(rocksdb::FATAL_LEVEL) {}

  void LogHeader(const char* /*format*/, va_list /*arguments*/) override {}
  using Logger::Logv;
  void Logv(const char* format, va_list arguments) override {
    char line[kibibyte];
    std::vsnprintf(line, sizeof line, format, arguments);
    spdlog::error("RocksDB: {}", printable(line));
  }
};

rocksdb::DBOptions database_options() {
  rocksdb::DBOptions options;
  options.create_if_missing = true;
  options.create_missing_column_families = true;
  options.max_open_files = 512;
  options.max_total_wal_size = 16 * mebibyte;
  // Otherwise an empty store takes tens of megabytes of disk.
  options.allow_fallocate = false;
  options.info_log = std::make_shared<DaemonLog>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  // Or each file would carry the host's name into images.
  options.db_host_id = "";
  return options;
}

std::vector<rocksdb::ColumnFamilyDescriptor> tables() {
  const std::vector<rocksdb::CompressionType> available = rocksdb::GetSupportedCompressions();
  const bool has_lz4 = std::count(available.begin(), available.end(), rocksdb::kLZ4Compression) > 0;
  rocksdb::BlockBasedTableOptions blocks;
  blocks.block_cache = rocksdb::NewLRUCache(8 * mebibyte);
  blocks.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));

  rocksdb::ColumnFamilyOptions index;
  index.table_factory.reset(rocksdb::NewBlockBasedTableFactory(blocks));
  index.write_buffer_size = 4 * mebibyte;
  index.compression = has_lz4 ? rocksdb::kLZ4Compression : rocksdb::kNoCompression;
  index.level_compaction_dynamic_level_bytes = true;

  rocksdb::ColumnFamilyOptions outputs = index;
  outputs.write_buffer_size = 8 * mebibyte;
  outputs.enable_blob_files = true;
  outputs.min_blob_size = 2 * kibibyte;
  outputs.blob_file_size = 64 * mebibyte;
  outputs.blob_compression_type = index.compression;
  return {{rocksdb::kDefaultColumnFamilyName, index}, {"outputs", outputs}};
}

class RocksDatabase final : public Database {
 public:
  RocksDatabase(rocksdb::DB* database, std::vector<rocksdb::ColumnFamilyHandle*> tables)
      : database_(database), tables_(std::move(tables)) {}

  ~RocksDatabase() override {
    for (rocksdb::ColumnFamilyHandle* table : tables_) database_->DestroyColumnFamilyHandle(table);
  }

  Result<std::optional<std::string>> get(Table table, std::string_view key) override {
    std::string value;
    const rocksdb::Status status = database_->Get({}, handle(table), {key.data(), key.size()}, &value);
    if (status.IsNotFound()) return std::optional<std::string>();
    if (!status.ok()) return error_of(status);
    return std::optional(std::move(value));
  }

  Result<> write(const Batch& batch) override {
    rocksdb::WriteBatch changes;
    for (const Batch::Change& change : batch.changes) {
      const rocksdb::Status added = change.value
                                        ? changes.Put(handle(change.table), change.key, *change.value)
                                        : changes.Delete(handle(change.table), change.key);
      if (!added.ok()) return Error{ErrorCode::io, added.ToString()};
    }
    return result_of(database_->Write({}, &changes));
  }

  Result<> scan(std::string_view prefix, std::string_view from, const Visitor& visit) override {
    rocksdb::ReadOptions options;
    options.fill_cache = false;
    const std::unique_ptr<rocksdb::Iterator> row(database_->NewIterator(options, handle(Table::index)));
    const std::string_view first = std::max(prefix, from);
    for (row->Seek({first.data(), first.size()}); row->Valid(); row->Next()) {
      const std::string_view key(row->key().data(), row->key().size());
      if (!key.starts_with(prefix) || !visit(key, {row->value().data(), row->value().size()})) break;
    }
    return result_of(row->status());
  }

  Result<> compact() override {
    rocksdb::CompactRangeOptions options;
    options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
    options.blob_garbage_collection_policy = rocksdb::BlobGarbageCollectionPolicy::kForce;
    options.blob_garbage_collection_age_cutoff = 1;
    // Both tables share the log, which goes only when both are flushed.
    rocksdb::Status status = database_->Flush({}, tables_);
    for (rocksdb::ColumnFamilyHandle* table : tables_) {
      if (status.ok()) status = database_->CompactRange(options, table, nullptr, nullptr);
    }
    return result_of(status);
  }

 private:
  rocksdb::ColumnFamilyHandle* handle(Table table) const { return tables_[static_cast<size_t>(table)]; }

  const std::unique_ptr<rocksdb::DB> database_;
  const std::vector<rocksdb::ColumnFamilyHandle*> tables_;
};

enum class Access { read, write };

rocksdb::Status open_rocksdb(const std::string& directory, Access access, std::unique_ptr<Database>& opened) {
  rocksdb::DB* database = nullptr;
  std::vector<rocksdb::ColumnFamilyHandle*> handles;
  rocksdb::Status status =
      access == Access::write
          ? rocksdb::DB::Open(database_options(), directory, tables(), &handles, &database)
          : rocksdb::DB::OpenForReadOnly(database_options(), directory, tables(), &handles, &database);
  if (status.ok()) opened = std::make_unique<RocksDatabase>(database, std::move(handles));
  return status;
}

// Goes on reading while the disk is full, and opens the database anew for writing once there is room.
//
// DB::Resume() is not enough. With nothing to flush, it keeps the log file whose write has failed, and the
// next write to that file aborts the process.
class ReopeningDatabase final : public Database {
 public:
  // `cause` is given if `opened` is only for reading, and says why.
  ReopeningDatabase(std::string directory, std::unique_ptr<Database> opened, std::optional<Error> cause)
      : directory_(std::move(directory)),
        current_(std::move(opened)),
        holds_lock_file_(!cause),
        cause_(std::move(cause)) {}

  Result<std::optional<std::string>> get(Table table, std::string_view key) override {
    const auto database = current();
    if (!database) return database.error();
    return (*database)->get(table, key);
  }

  Result<> scan(std::string_view prefix, std::string_view from, const Visitor& visit) override {
    const auto database = current();
    if (!database) return database.error();
    return (*database)->scan(prefix, from, visit);
  }

  Result<> write(const Batch& batch) override {
    const std::lock_guard lock(write_mutex_);
    const auto database = writable();
    if (!database) return database.error();
    Result<> written = (*database)->write(batch);
    if (!written && written.error().code == ErrorCode::io) cause_ = written.error();
    return written;
  }

  Result<> compact() override {
    std::unique_lock lock(write_mutex_);
    const auto database = writable();
    lock.unlock();
    if (!database) return database.error();
    return (*database)->compact();
  }

 private:
  Result<std::shared_ptr<Database>> current() {
    const std::lock_guard lock(current_mutex_);
    if (!current_)
      return Error{ErrorCode::io, "the database in " + directory_ + " could not be opened again"};
    return current_;
  }

  Result<std::shared_ptr<Database>> writable() {
    // An attempt reads the whole write-ahead log, so there is at most one a second.
    if (cause_ && std::chrono::steady_clock::now() >= next_attempt_) {
      reopen();
      next_attempt_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    }
    if (cause_) return *cause_;
    return current();
  }

  void reopen() {
    std::unique_lock readers_wait(current_mutex_, std::defer_lock);
    if (holds_lock_file_) {
      // It must be closed first, which can be done only while nobody reads from it.
      readers_wait.lock();
      if (current_.use_count() > 1) return;
      current_.reset();
    }
    std::unique_ptr<Database> opened;
    const rocksdb::Status status = open_rocksdb(directory_, Access::write, opened);
    holds_lock_file_ = status.ok();
    cause_.reset();
    if (!status.ok()) cause_ = error_of(status);
    if (!readers_wait) readers_wait.lock();
    if (!opened && !current_) open_rocksdb(directory_, Access::read, opened).PermitUncheckedError();
    if (opened) current_ = std::move(opened);
  }

  const std::string directory_;
  std::mutex current_mutex_;
  // It is null if the database could not even be opened for reading.
  std::shared_ptr<Database> current_;
  // This guards the three below.
  std::mutex write_mutex_;
  bool holds_lock_file_;
  // Why it cannot be written, until it can.
  std::optional<Error> cause_;
  std::chrono::steady_clock::time_point next_attempt_;
};

bool is_lack_of_room(const rocksdb::Status& status) {
  return status.IsNoSpace() || contains(status.ToString(), std::strerror(EDQUOT));
}

}  // namespace

Result<std::unique_ptr<Database>> Database::open(const std::string& directory) {
  std::unique_ptr<Database> opened;
  const rocksdb::Status status = open_rocksdb(directory, Access::write, opened);
  std::optional<Error> cause;
  if (!status.ok()) {
    cause = error_of(status);
    if (!is_lack_of_room(status) || !open_rocksdb(directory, Access::read, opened).ok()) return *cause;
  }
  return std::unique_ptr<Database>(
      std::make_unique<ReopeningDatabase>(directory, std::move(opened), std::move(cause)));
}

}  // namespace kcache::core
