#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "common/request/keys.hpp"
#include "daemon/store/migrations.hpp"
#include "daemon/store/store.hpp"
#include "daemon/store/store_directory.hpp"
#include "tests/support/test_bed.hpp"

namespace kcache::testing {
namespace {

// A real store of format 1, with more entries than one batch takes.
class Migrations : public ::testing::Test {
 protected:
  static constexpr int entries = 200;

  static Digest key(int number) { return content_digest(std::to_string(number)); }
  static std::string cubin(int number) { return std::string(3000, static_cast<char>(number)); }

  void SetUp() override {
    open();
    for (int number = 0; number < entries; ++number) {
      auto output = std::make_shared<CompileOutput>();
      output->cubin = cubin(number);
      EntryInfo info;
      info.probe_list = probe_list_key({});
      must(store_->put({key(number), info, {}, {}, output}, 0));
      RecordWriter writer;
      writer(output->status, output->log, output->lowered_names, output->cubin, output->ptx, output->ltoir,
             output->optixir, output->info_log, output->failed_step, output->toolkit_version,
             output->compile_ms);
      const std::string by_position = writer.take();
      const Digest checksum = Hasher().field("key", key(number)).field("output", by_position).finish();
      Batch batch;
      batch.put(Table::outputs, std::string(key(number).view()), std::string(checksum.view()) + by_position);
      must(database_->write(batch));
    }
  }

  void open() {
    store_.reset();
    auto database = must(Database::open(folder_));
    database_ = database.get();
    store_ = std::make_unique<Store>(std::move(database), gibibyte, 0);
  }

  // It also expects every entry to be whole.
  int count_migrated() {
    int count = 0;
    for (int number = 0; number < entries; ++number) {
      const auto output = store_->load_output(key(number));
      EXPECT_TRUE(output && output->cubin == cubin(number)) << number;
      const std::string sealed = must(database_->get(Table::outputs, key(number).view())).value();
      if (is_tagged_output(sealed.substr(Digest::size))) ++count;
    }
    EXPECT_EQ(store_->figures().totals.entries, uint64_t{entries});
    return count;
  }

  // Returns how many batches that took.
  int finish() {
    int batches = 1;
    while (must(store_->migrate())) ++batches;
    return batches;
  }

  Scratch scratch_;
  std::string folder_ = scratch_.path("db");
  Database* database_ = nullptr;
  std::unique_ptr<Store> store_;
};

TEST_F(Migrations, ServeEveryEntryHalfWayAndGoOnWhereTheyWereKilled) {
  ASSERT_EQ(count_migrated(), 0);
  must(store_->migrate());
  must(store_->migrate());
  // The files of an open database are what a killed process leaves. The last write is cut off in the middle.
  const std::string copy = scratch_.path("killed");
  std::filesystem::copy(folder_, copy);
  for (const auto& file : std::filesystem::directory_iterator(copy)) {
    if (file.path().extension() == ".log" && file.file_size() > 0)
      std::filesystem::resize_file(file, file.file_size() - 50'000);
  }
  folder_ = copy;
  open();
  EXPECT_EQ(count_migrated(), 64);
  EXPECT_EQ(finish(), 4) << "three batches of entries are left, and one that notes the end";
  EXPECT_EQ(count_migrated(), entries);
  open();
  EXPECT_FALSE(must(store_->migrate()));
}

TEST_F(Migrations, RewriteNothingWhilePaused) {
  store_->set_migration_paused(true);
  finish();
  EXPECT_EQ(count_migrated(), 0);
  store_->set_migration_paused(false);
  finish();
  EXPECT_EQ(count_migrated(), entries);
}

TEST_F(Migrations, LoseNothingWhenAWriteFindsNoRoom) {
  open();
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  // The first batch fits into the log, and the second does not.
  const rlimit small{300'000, usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  const bool first_worked = static_cast<bool>(store_->migrate());
  const bool second_worked = static_cast<bool>(store_->migrate());
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_TRUE(first_worked);
  EXPECT_FALSE(second_worked);
  EXPECT_EQ(count_migrated(), 64);
  finish();
  EXPECT_EQ(count_migrated(), entries);
}

TEST(TheFirstReleasesStore, IsMigratedWhole) {
  const Scratch scratch;
  std::filesystem::copy(source_file("tests/data/store-1"), scratch.path("store"),
                        std::filesystem::copy_options::recursive);
  const auto directory = must(StoreDirectory::open(scratch.path("store")));
  directory->raise_format();
  EXPECT_EQ(must(read_file(scratch.path("store/FORMAT"))), "kcache store 2\n");
  auto opened = must(directory->open_database());
  Database& database = *opened;
  Store store(std::move(opened), gibibyte, 0);

  std::vector<std::pair<Digest, std::string>> before;
  must(store.scan("", [&](const Digest& key, const EntryInfo& /*info*/) {
    before.emplace_back(key, encode_entry(store.load_entry(key).value()));
    return true;
  }));
  ASSERT_EQ(before.size(), 3U);
  while (must(store.migrate())) continue;
  for (const auto& [key, entry] : before) {
    EXPECT_TRUE(
        is_tagged_output(must(database.get(Table::outputs, key.view())).value().substr(Digest::size)));
    EXPECT_TRUE(encode_entry(store.load_entry(key).value()) == entry);
  }
}

}  // namespace
}  // namespace kcache::testing
