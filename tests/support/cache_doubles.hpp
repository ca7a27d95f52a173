#pragma once

#include <future>
#include <map>
#include <mutex>

#include "common/files/file_observer.hpp"
#include "daemon/cache/lookup.hpp"
#include "daemon/store/database.hpp"
#include "tests/support/scratch.hpp"

// What it takes to run the real Cache, with its threads and workers, but without gRPC and RocksDB.
namespace kcache::testing {

class MapDatabase final : public Database {
 public:
  Result<std::optional<std::string>> get(Table table, std::string_view key) override {
    const std::lock_guard lock(mutex_);
    const auto found = tables_[table].find(std::string(key));
    return found != tables_[table].end() ? std::optional(found->second) : std::nullopt;
  }

  Result<> write(const Batch& batch) override {
    const std::lock_guard lock(mutex_);
    for (const Batch::Change& change : batch.changes)
      change.value ? void(tables_[change.table][change.key] = *change.value)
                   : void(tables_[change.table].erase(change.key));
    return {};
  }

  Result<> scan(std::string_view prefix, std::string_view from, const Visitor& visit) override {
    std::unique_lock lock(mutex_);
    const std::map<std::string, std::string> rows = tables_[Table::index];
    lock.unlock();
    auto row = rows.lower_bound(std::string(std::max(prefix, from)));
    while (row != rows.end() && row->first.starts_with(prefix) && visit(row->first, row->second)) ++row;
    return {};
  }

  Result<> compact() override { return {}; }

 private:
  std::mutex mutex_;
  std::map<Table, std::map<std::string, std::string>> tables_;
};

// Answers every question from this process's files, in a later turn of the loop.
class LocalCaller final : public Caller {
 public:
  explicit LocalCaller(Executor& loop) : loop_(loop) {}

  void ask(uint64_t /*id*/, Question question) override {
    loop_.post([this, question] {
      if (!lookup) return;
      std::vector<Observation> report;
      FileAnswers files;
      if (const auto* probes = std::get_if<ProbesQuestion>(&question)) {
        for (const std::string_view path : probes->paths)
          report.push_back(FileObserver().observe(path, true));
        must(std::shared_ptr(lookup)->questions().on_report(report));
      } else {
        if (const std::string& path = std::get<FetchQuestion>(question).path; !path.empty())
          files.wanted = FileObserver().read(path);
        must(std::shared_ptr(lookup)->questions().on_files(files));
      }
    });
  }

  Result<> hold(uint64_t /*id*/, Holding /*what*/, uint64_t /*bytes*/) override { return {}; }
  bool try_hold_lists(uint64_t /*id*/, const void* /*lists*/, uint64_t /*bytes*/) override { return true; }

  void finish(uint64_t /*id*/, const Result<Answer>& answer) override {
    lookup.reset();
    result.set_value(answer);
  }

  std::shared_ptr<Lookup> lookup;
  std::promise<Result<Answer>> result;

 private:
  Executor& loop_;
};

}  // namespace kcache::testing
