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

#include "common/base/mutex.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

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

// Sends RocksDB's fatal messages to the daemon's log. RocksDB owns it, and calls it on any thread.
//
// RocksDB's own log file is not used, because once a write to it has failed on a full disk, the next one
// aborts the process.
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
  // Each of these is started twice when the store opens, and a job may be waiting for that.
  options.max_file_opening_threads = 1;
  options.max_total_wal_size = 16 * mebibyte;
  // With preallocation, an empty store would take tens of megabytes of disk.
  options.allow_fallocate = false;
  options.info_log = std::make_shared<DaemonLog>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  // By default each file records the host's name, which would then end up in images.
  options.db_host_id = "";
  return options;
}

// Returns the column families in the order of the enum Table.
std::vector<rocksdb::ColumnFamilyDescriptor> tables() {
  const std::vector<rocksdb::CompressionType> available = rocksdb::GetSupportedCompressions();
  const bool has_lz4 = std::count(available.begin(), available.end(), rocksdb::kLZ4Compression) > 0;
  rocksdb::BlockBasedTableOptions blocks;
  // The wheel and the distribution's packages have different releases of RocksDB, and open each other's
  // stores.
  blocks.format_version = 5;
  blocks.block_cache = rocksdb::NewLRUCache(8 * mebibyte);
  constexpr int bloom_bits_per_key = 10;
  blocks.filter_policy.reset(rocksdb::NewBloomFilterPolicy(bloom_bits_per_key));

  rocksdb::ColumnFamilyOptions index;
  index.table_factory.reset(rocksdb::NewBlockBasedTableFactory(blocks));
  index.write_buffer_size = 4 * mebibyte;
  // An import or a large result would otherwise wait for each flush, with its calls of fsync().
  index.max_write_buffer_number = 4;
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

// Wraps one open RocksDB database. The ReopeningDatabase owns it, and shares it with the calls that are under
// way. It is thread-safe.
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

  Result<> lend(Table table, std::string_view key,
                const std::function<void(std::string_view)>& use) override {
    rocksdb::PinnableSlice value;
    const rocksdb::Status status = database_->Get({}, handle(table), {key.data(), key.size()}, &value);
    if (status.IsNotFound()) return {};
    if (status.ok()) use({value.data(), value.size()});
    return result_of(status);
  }

  Result<> write(const Batch& batch) override {
    // A batch that had to grow would copy a large value again.
    constexpr size_t bytes_per_change = 32;
    size_t bytes = 0;
    for (const Batch::Change& change : batch.changes)
      bytes += bytes_per_change + change.key.size() + (change.value ? change.value->size() : 0);
    rocksdb::WriteBatch changes(bytes);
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
    // Both tables share the write-ahead log, which is deleted only when both are flushed.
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

// A database that goes on reading while the disk is full, and reopens RocksDB for writing once there is room.
// It is thread-safe.
//
// DB::Resume() is not enough. With nothing to flush, it keeps the log file whose write has failed, and the
// next write to that file aborts the process.
class ReopeningDatabase final : public Database {
 public:
  // `write_error` is given if `opened` is only for reading, and says why.
  ReopeningDatabase(std::string directory, std::unique_ptr<Database> opened, std::optional<Error> write_error)
      : directory_(std::move(directory)),
        current_(std::move(opened)),
        holds_lock_file_(!write_error),
        write_error_(std::move(write_error)) {}

  Result<std::optional<std::string>> get(Table table, std::string_view key) override {
    const auto database = current();
    if (!database) return database.error();
    return (*database)->get(table, key);
  }

  Result<> lend(Table table, std::string_view key,
                const std::function<void(std::string_view)>& use) override {
    const auto database = current();
    if (!database) return database.error();
    return (*database)->lend(table, key, use);
  }

  Result<> scan(std::string_view prefix, std::string_view from, const Visitor& visit) override {
    const auto database = current();
    if (!database) return database.error();
    return (*database)->scan(prefix, from, visit);
  }

  Result<> write(const Batch& batch) override {
    const Lock lock(write_mutex_);
    const auto database = writable();
    if (!database) return database.error();
    Result<> written = (*database)->write(batch);
    if (!written && written.error().code == ErrorCode::io) write_error_ = written.error();
    return written;
  }

  Result<> compact() override {
    Result<std::shared_ptr<Database>> database;
    {
      const Lock lock(write_mutex_);
      database = writable();
    }
    if (!database) return database.error();
    return (*database)->compact();
  }

 private:
  Result<std::shared_ptr<Database>> current() {
    const Lock lock(current_mutex_);
    if (!current_)
      return Error{ErrorCode::io, "the database in " + directory_ + " could not be opened again"};
    return current_;
  }

  Result<std::shared_ptr<Database>> writable() KCACHE_REQUIRES(write_mutex_) {
    // An attempt reads the whole write-ahead log, so there is at most one a second.
    if (write_error_ && std::chrono::steady_clock::now() >= next_attempt_) {
      reopen();
      next_attempt_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    }
    if (write_error_) return *write_error_;
    return current();
  }

  void reopen() KCACHE_REQUIRES(write_mutex_) {
    if (!holds_lock_file_) {
      std::unique_ptr<Database> opened = open_for_writing();
      const Lock lock(current_mutex_);
      return make_current(std::move(opened));
    }
    // The current database holds the lock file, so it must be closed first. That can be done only while
    // nobody reads from it.
    const Lock lock(current_mutex_);
    if (current_.use_count() > 1) return;
    current_.reset();
    make_current(open_for_writing());
  }

  // Returns null if the database cannot be opened for writing.
  std::unique_ptr<Database> open_for_writing() KCACHE_REQUIRES(write_mutex_) {
    std::unique_ptr<Database> opened;
    const rocksdb::Status status = open_rocksdb(directory_, Access::write, opened);
    holds_lock_file_ = status.ok();
    write_error_.reset();
    if (!status.ok()) write_error_ = error_of(status);
    return opened;
  }

  // If `opened` is null, this keeps the current database, or opens one for reading if there is none.
  void make_current(std::unique_ptr<Database> opened) KCACHE_REQUIRES(current_mutex_) {
    if (!opened && !current_) open_rocksdb(directory_, Access::read, opened).PermitUncheckedError();
    if (opened) current_ = std::move(opened);
  }

  const std::string directory_;

  Mutex current_mutex_;
  // This is null if the database could not even be opened for reading.
  std::shared_ptr<Database> current_ KCACHE_GUARDED_BY(current_mutex_);

  Mutex write_mutex_;
  bool holds_lock_file_ KCACHE_GUARDED_BY(write_mutex_);
  // This says why the database cannot be written, until it can.
  std::optional<Error> write_error_ KCACHE_GUARDED_BY(write_mutex_);
  std::chrono::steady_clock::time_point next_attempt_ KCACHE_GUARDED_BY(write_mutex_);
};

bool is_lack_of_room(const rocksdb::Status& status) {
  return status.IsNoSpace() || contains(status.ToString(), std::strerror(EDQUOT));
}

}  // namespace

Result<std::unique_ptr<Database>> Database::open(const std::string& directory) {
  std::unique_ptr<Database> opened;
  const rocksdb::Status status = open_rocksdb(directory, Access::write, opened);
  std::optional<Error> write_error;
  if (!status.ok()) {
    write_error = error_of(status);
    if (!is_lack_of_room(status)) return *write_error;
    const rocksdb::Status read_status = open_rocksdb(directory, Access::read, opened);
    if (!read_status.ok()) return *write_error;
  }
  return std::unique_ptr<Database>(
      std::make_unique<ReopeningDatabase>(directory, std::move(opened), std::move(write_error)));
}

}  // namespace kcache::core
