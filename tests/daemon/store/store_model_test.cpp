#include <sys/resource.h>
#include <sys/wait.h>

#include <map>
#include <random>
#include <thread>

#include "common/request/keys.hpp"
#include "daemon/store/store.hpp"
#include "daemon/store/store_directory.hpp"
#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

constexpr unsigned key_count = 24;

// The change with this number: it puts a value under a key, or removes the key.
struct Change {
  explicit Change(uint64_t number) {
    std::mt19937_64 random(number);
    key = random() % key_count;
    if (random() % 4 != 0)
      value = std::to_string(number) + std::string(random() % 20'000, static_cast<char>(number));
  }

  unsigned key;
  std::optional<std::string> value;
};

using Model = std::map<unsigned, std::string>;

Digest digest_of(unsigned key) {
  return content_digest(std::to_string(key));
}

void make(const Change& change, Model& model) {
  change.value ? void(model[change.key] = *change.value) : void(model.erase(change.key));
}

bool make(const Change& change, Store& store) {
  if (!change.value) return static_cast<bool>(store.remove({digest_of(change.key)}));
  Entry entry{digest_of(change.key), {}, {}, {}, nullptr};
  entry.info.request = digest_of(change.key % 4);
  entry.info.probe_list = probe_list_key({});
  CompileOutput output;
  output.cubin = *change.value;
  entry.output = std::make_shared<CompileOutput>(output);
  return static_cast<bool>(store.put(entry, change.key % 3));
}

// The store is opened in child processes only: RocksDB's threads do not survive a fork.
class StoreModel : public ::testing::Test {
 protected:
  // Runs `work` on the store. What it writes to the descriptor is returned.
  std::string in_child(const std::function<void(Store&, int)>& work,
                       std::optional<std::chrono::microseconds> life = {}) {
    const Descriptor said = must(make_unnamed_file(scratch_.root()));
    const pid_t child = fork();
    if (child == 0) {
      const auto directory = must(StoreDirectory::open(scratch_.path("store")));
      Store store(must(directory->open_database()), gibibyte, 0);
      work(store, said.get());
      // As the daemon does.
      if (store.is_lost()) must(directory->set_database_aside("it is damaged"));
      _exit(0);
    }
    if (life) std::this_thread::sleep_for(*life), kill(child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, life ? SIGKILL : 0);
    return must(read_file("/proc/self/fd/" + std::to_string(said.get())));
  }

  // All entries. If the store is `whole`, its listing and totals must agree with them.
  Model contents(bool whole = true) {
    const std::string said = in_child([&](Store& store, int out) {
      Strings values;
      Totals listed;
      for (unsigned key = 0; key < key_count; ++key) {
        const auto output = store.load_output(digest_of(key));
        values.push_back(output ? output->cubin : "");
      }
      static_cast<void>(store.scan("", [&](const Digest&, const EntryInfo& info) {
        return ++listed.entries, listed.bytes += info.size, true;
      }));
      const Totals totals = store.figures().totals;
      const uint64_t present = key_count - std::count(values.begin(), values.end(), "");
      if (whole && (listed.entries != present || totals.entries != present || totals.bytes != listed.bytes))
        _exit(1);
      write_all(out, encode_record(values));
    });
    Model model;
    const Strings values = decode_record<Strings>(said).value_or(Strings());
    for (unsigned key = 0; key < values.size(); ++key) {
      if (!values[key].empty()) model[key] = values[key];
    }
    return model;
  }

  // Makes changes until it is killed, or has made `most`, and says of each whether it was done.
  std::string change(uint64_t most, std::optional<std::chrono::microseconds> life,
                     rlim_t largest_file = RLIM_INFINITY) {
    return in_child(
        [&](Store& store, int out) {
          std::signal(SIGXFSZ, SIG_IGN);
          const rlimit limit{largest_file, RLIM_INFINITY};
          setrlimit(RLIMIT_FSIZE, &limit);
          for (uint64_t count = 0; count < most; ++count) {
            write_all(out, make(Change(next_ + count), store) ? "y" : "n");
            if ((next_ + count) % 199 == 0) static_cast<void>(store.reclaim());
          }
        },
        life);
  }

  Scratch scratch_;
  std::mt19937 random_{test_seed()};
  Model model_;
  uint64_t next_ = 1;
};

TEST_F(StoreModel, IsAPlainMapThroughKillsAtRandomInstants) {
  for (int kill = 0; (kill < 50 * test_scale() || next_ < 1000) && !HasFailure(); ++kill) {
    const std::string done = change(UINT64_MAX, std::chrono::microseconds(random_() % (80'000 + 200 * kill)));
    ASSERT_THAT(done, Not(HasSubstr("n")));
    for (size_t count = 0; count < done.size(); ++count) make(Change(next_++), model_);
    // The change that was under way is whole or absent.
    const Model found = contents();
    if (found != model_) make(Change(next_), model_);
    ++next_;
    ASSERT_TRUE(found == model_) << "after kill " << kill;
  }
}

TEST_F(StoreModel, GivesOnlyWhatWasPutUnderAKeyAfterDamageOrAFullDisk) {
  std::multimap<unsigned, std::string> ever_put;
  bool was_full = false;
  for (int round = 0; round < 20 * test_scale() && !HasFailure(); ++round) {
    const std::string done = change(60, {}, round % 4 == 0 ? 100'000 : RLIM_INFINITY);
    was_full = was_full || (round % 4 == 0 && done.find('n') != std::string::npos);
    for (size_t count = 0; count < done.size(); ++count) {
      if (const Change made(next_++); made.value) ever_put.emplace(made.key, *made.value);
    }
    if (!fs::exists(scratch_.path("store/rocksdb"))) continue;
    const std::vector<fs::path> files(fs::directory_iterator(scratch_.path("store/rocksdb")), {});
    const fs::path& file = files[random_() % files.size()];
    std::string bytes = must(read_file(file));
    if (!bytes.empty())
      round % 2 == 0 ? void(bytes[random_() % bytes.size()] ^= 1) : bytes.resize(random_() % bytes.size());
    must(write_file(file, bytes));
    for (const auto& [key, value] : contents(false)) {
      const auto [first, last] = ever_put.equal_range(key);
      EXPECT_TRUE(
          std::any_of(first, last, [&value = value](const auto& put) { return put.second == value; }));
    }
  }
  EXPECT_TRUE(was_full);
  // Some damage shows only when the store's files are rewritten.
  in_child([](Store& store, int /*out*/) { static_cast<void>(store.reclaim()); });
  change(400, {});
  // It refills: afterwards, each key that was changed is as the map has it.
  ASSERT_THAT(change(400, {}), Not(HasSubstr("n")));
  for (int count = 0; count < 400; ++count) make(Change(next_++), model_);
  EXPECT_TRUE(contents(false) == model_);
}

}  // namespace
}  // namespace kcache::testing
