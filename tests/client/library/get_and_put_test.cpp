#include <random>

#include "common/request/file_set.hpp"
#include "tests/client/library/library_test.hpp"
#include "tests/support/json_report.hpp"
#include "tests/support/redis_server.hpp"

namespace kcache::lib_tests {
namespace {

class GetAndPut : public LibraryTest {
 protected:
  using Entries = std::map<std::string, api::Files>;

  void SetUp() override {
    use_scope('a');
    start_daemon({"--max-size", "40MiB"});
  }
  void TearDown() override { unsetenv("KCACHE_SCOPE"); }

  static void use_scope(char letter) { setenv("KCACHE_SCOPE", std::string(32, letter).c_str(), 1); }
  static api::Files file_with(const std::string& text) { return {{"out", text}}; }
  static api::PutOptions labelled(const std::string& label, bool replaces = false) {
    return {"", label, replaces};
  }

  static api::Client client_of(const TestBed& node) {
    api::Options options;
    options.socket = node.socket();
    options.fallback = false;
    return api::Client(options);
  }

  std::string explanation(const std::string& key) const { return cachectl({"explain", key}).out; }
};

TEST_F(GetAndPut, FindManyResultsThatFitTheUsersMemoryOnlyOneAtATime) {
  restart_daemon({"--max-user-memory", "4MiB"});
  std::vector<api::Key> keys;
  std::vector<std::optional<api::Files>> expected;
  Entries by_label;
  for (const char letter : {'a', 'b', 'c'}) {
    const std::string name(1, letter);
    const api::Files files = file_with(std::string(3 * core::mebibyte, letter));
    ASSERT_TRUE(client_.put("mine", name, files));
    ASSERT_TRUE(client_.put("mine", "all", files, labelled(name)));
    keys.emplace_back(name);
    expected.emplace_back(files);
    by_label[name] = files;
  }
  EXPECT_TRUE(client_.get_many("mine", keys) == expected);
  EXPECT_TRUE(client_.get_all("mine", "all") == by_label);
}

TEST_F(GetAndPut, ComeWholeThroughABundleOfManyBatchesOrNotAtAllIfThatIsDamaged) {
  std::vector<api::Key> keys;
  std::vector<std::optional<api::Files>> expected;
  for (int number = 0; number < 40; ++number) {
    const std::string name = std::to_string(number);
    keys.emplace_back(name);
    expected.emplace_back(file_with(name + std::string(number == 7 ? 5'000'000 : 300'000, 'x')));
    ASSERT_TRUE(client_.put("mine", name, *expected.back()));
  }
  const auto status_of = [&](const Strings& arguments) {
    Launch command = cachectl_launch(arguments);
    command.environment["KCACHE_SCOPE"] = std::string(32, 'a');
    return run(command).status;
  };
  ASSERT_EQ(status_of({"export", "good"}), 0);
  restart_daemon({"--store", path("other"), "--memory-cache", "0"});
  std::string bad = read("good");
  bad[bad.rfind(std::string(1000, 'x'))] = 'y';
  EXPECT_EQ(status_of({"import", write("bad", bad)}), 1);
  EXPECT_EQ(figure("entries"), 0U);
  ASSERT_EQ(status_of({"import", "good"}), 0);
  EXPECT_TRUE(client_.get_many("mine", keys) == expected);
  restart_daemon({"--store", path("third"), "--bundle", path("good")});
  EXPECT_TRUE(client_.get_many("mine", keys) == expected);
}

TEST_F(GetAndPut, KeepTheFirstEntryUnlessOneReplacesItAlsoAfterARestart) {
  EXPECT_EQ(client_.get("mine", "key"), std::nullopt);
  EXPECT_TRUE(client_.put("mine", "key", file_with("first")));
  EXPECT_FALSE(client_.put("mine", "key", file_with("second")));
  EXPECT_EQ(client_.get("mine", "key"), file_with("first"));
  EXPECT_TRUE(client_.put("mine", "key", file_with("best"), labelled("", /*replaces=*/true)));
  EXPECT_EQ(client_.get("mine", "key"), file_with("best"));
  EXPECT_EQ(figure("hits"), 2U);
  EXPECT_EQ(figure("misses"), 1U);
  EXPECT_EQ(figure("miss_files"), 0U);
  EXPECT_EQ(figure("entries"), 1U);
  restart_daemon();
  EXPECT_EQ(client_.get_or_build("mine", "key", [] { return file_with("built"); }).files, file_with("best"));
}

TEST_F(GetAndPut, DoNotWaitForABuilder) {
  client_.get_or_build("mine", "key", [&] {
    EXPECT_EQ(client_.get("mine", "key"), std::nullopt);
    EXPECT_TRUE(client_.put("mine", "key", file_with("put")));
    EXPECT_EQ(client_.get("mine", "key"), file_with("put"));
    return file_with("built");
  });
}

TEST_F(GetAndPut, KeepOneEntryForEachLabelWithinTheScope) {
  EXPECT_EQ(client_.get_all("mine", "key"), Entries());
  Entries entries = {{"a", file_with("1")}, {"../b\n\xff", {{"x/y/z", "2"}, {"x/y.z", ""}}}, {"none", {}}};
  for (const auto& [label, files] : entries) EXPECT_TRUE(client_.put("mine", "key", files, labelled(label)));
  EXPECT_FALSE(client_.put("mine", "key", file_with("3"), labelled("a")));
  EXPECT_EQ(client_.get_all("mine", "key"), entries);
  EXPECT_EQ(client_.get("mine", "key"), std::nullopt);
  for (const char* label : {"", "a"}) {
    entries[label] = file_with("4");
    EXPECT_TRUE(client_.put("mine", "key", entries[label], labelled(label, /*replaces=*/true)));
  }
  use_scope('b');
  EXPECT_EQ(client_.get_all("mine", "key"), Entries());
  EXPECT_TRUE(client_.put("mine", "key", file_with("other scope"), labelled("a", /*replaces=*/true)));
  use_scope('a');
  EXPECT_EQ(client_.get_all("mine", "key"), entries);
  EXPECT_EQ(client_.get_all("mine", "other key"), Entries());

  json_report(cachectl_launch({"export", "bundle"}));
  TestBed node;
  node.start_daemon({"--bundle", path("bundle")});
  EXPECT_EQ(client_of(node).get_all("mine", "key"), entries);
}

TEST_F(GetAndPut, ReplaceInTheClusterAndSeeTheLabelsOfOtherNodes) {
  const RedisServer redis(*this);
  const Strings flags = cluster_flags(*this, redis);
  restart_daemon(flags);
  client_.put("mine", "tuned", file_with("first"));
  client_.put("mine", "tuned", file_with("best"), labelled("", /*replaces=*/true));
  client_.put("mine", "graph", file_with("1"), labelled("one"));
  wait_for_figure("cluster_published", 3);

  TestBed node;
  node.start_daemon(flags);
  const api::Client other = client_of(node);
  EXPECT_FALSE(other.put("mine", "tuned", file_with("first")));
  EXPECT_EQ(other.get("mine", "tuned"), file_with("best"));
  EXPECT_TRUE(other.put("mine", "graph", file_with("2"), labelled("two")));
  node.wait_for_figure("cluster_published", 1);
  const Entries both = {{"one", file_with("1")}, {"two", file_with("2")}};
  EXPECT_EQ(other.get_all("mine", "graph"), both);
  EXPECT_EQ(client_.get_all("mine", "graph"), both);
}

TEST_F(GetAndPut, SeeTheLabelsOfManyWritersInTheCluster) {
  const RedisServer redis(*this);
  const Strings flags = cluster_flags(*this, redis);
  restart_daemon(flags);
  constexpr size_t writers = 64;
  for (size_t writer = 0; writer < writers; ++writer)
    client_.put("mine", "key", file_with("1"), labelled(std::to_string(writer)));
  wait_for_figure("cluster_published", writers);
  TestBed node;
  node.start_daemon(flags);
  EXPECT_EQ(client_of(node).get_all("mine", "key").size(), writers);
}

TEST_F(GetAndPut, GetManyKeysInOrderWhateverTheirSizes) {
  std::mt19937 random(test_seed());
  std::vector<api::Key> keys;
  std::vector<std::optional<api::Files>> expected;
  // There are more keys than a stream has open at once.
  for (size_t index = 0; index < 600; ++index) {
    keys.emplace_back(std::to_string(index));
    expected.emplace_back();
    if (random() % 20 != 0) continue;
    expected.back() =
        file_with(std::string(random() % 5 == 0 ? 700'000 + index : index, static_cast<char>(random())));
    client_.put("mine", keys.back(), *expected.back());
  }
  EXPECT_TRUE(client_.get_many("mine", keys) == expected);
  EXPECT_TRUE(client_.get_many("mine", {}).empty());
}

TEST_F(GetAndPut, GiveLargeResultsWholeInAnyOrderOfSizesAlsoFromTheDisk) {
  std::mt19937 random(test_seed());
  std::vector<api::Files> results;
  for (const size_t size : {5'000'000, 900'000, 196'600, 40'000}) {
    std::string content(size, '\0');
    std::ranges::generate(content, std::ref(random));
    results.push_back({{"small", "1"}, {"large", content}, {"empty", ""}});
    client_.put("mine", std::to_string(results.size() - 1), results.back());
  }
  restart_daemon();
  for (const size_t index : {3, 1, 2, 0, 1, 3, 1})
    EXPECT_TRUE(client_.get("mine", std::to_string(index)) == results[index]) << index;
}

TEST_F(GetAndPut, UnderARefreshMissOnceAndDropTheOldLabels) {
  client_.put("mine", "key", file_with("old"));
  client_.put("mine", "graph", file_with("old"), labelled("old"));
  client_.put("mine", "only put", file_with("old"));
  setenv("KCACHE_REFRESH", "job", 1);
  EXPECT_EQ(client_.get("mine", "key"), std::nullopt);
  EXPECT_EQ(client_.get_all("mine", "graph"), Entries());
  EXPECT_TRUE(client_.put("mine", "key", file_with("new")));
  EXPECT_TRUE(client_.put("mine", "graph", file_with("new"), labelled("new")));
  EXPECT_TRUE(client_.put("mine", "only put", file_with("new")));
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(client_.get("mine", "key"), file_with("new"));
    EXPECT_EQ(client_.get("mine", "only put"), file_with("new"));
    EXPECT_EQ(client_.get_all("mine", "graph"), (Entries{{"new", file_with("new")}}));
    unsetenv("KCACHE_REFRESH");
  }
}

TEST_F(GetAndPut, HaveExplainNameThePartOfTheKeyThatDiffersInTheirOwnScope) {
  const auto key_of = [&](const api::KeyParts& parts) {
    return client_.get_or_build("mine", parts, [] { return file_with("code"); }).key;
  };
  client_.put("mine", api::KeyParts{{"compiler", "1"}, {"flags", "-DPRIVATE"}, {"old", ""}},
              file_with("code"));
  // This one is later, but further away.
  key_of({{"compiler", "2"}, {"flags", "-O0"}, {"old", ""}});
  const std::string told = explanation(key_of({{"compiler", "1"}, {"flags", "-O3"}, {"target", "sm_90"}}));
  for (const char* line : {"flags has other content", "target is new", "old is gone"})
    EXPECT_THAT(told, HasSubstr(line));
  for (const char* line : {"compiler ", "cannot see", "PRIVATE"})
    EXPECT_THAT(told, ::testing::Not(HasSubstr(line)));
  EXPECT_NE(key_of({{"a", "b"}, {"c", ""}}), key_of({{"a", ""}, {"c", "b"}}));
  use_scope('b');
  EXPECT_THAT(explanation(key_of({{"compiler", "2"}})), ::testing::Not(HasSubstr("compiler ")));
}

TEST_F(GetAndPut, RefuseWhatIsTooLargeOrMalformedAndKeepTheOldEntry) {
  client_.put("mine", "key", file_with("old"));
  const auto refusal = [&](kcache_status status, const api::Files& files, const std::string& label = "") {
    return error_of(status, [&] { client_.put("mine", "key", files, labelled(label, /*replaces=*/true)); });
  };
  const api::Files large = file_with(std::string(11 * core::mebibyte, 'x'));
  EXPECT_THAT(refusal(KCACHE_DECLINED, large), HasSubstr("a quarter of max-size"));
  EXPECT_FALSE(
      api::Client(options(/*fallback=*/true)).put("mine", "key", large, labelled("", /*replaces=*/true)));
  EXPECT_THAT(refusal(KCACHE_DECLINED, {{"k.cubin", ""}}), HasSubstr("empty or cut short"));
  EXPECT_THAT(refusal(KCACHE_INVALID_ARGUMENT, {{"a/../../b", ""}}), HasSubstr("must be a relative path"));
  EXPECT_THAT(refusal(KCACHE_INVALID_ARGUMENT, {}, std::string(256, 'x')), HasSubstr("more than 255 bytes"));
  EXPECT_EQ(client_.get("mine", "key"), file_with("old"));
}

TEST_F(GetAndPut, WorkFromC) {
  const kcache_named_bytes parts[] = {{"b", "2", 1}, {"a", "1", 1}, {"b", "2", 1}};
  kcache_build_request request{sizeof request, "mine", nullptr, 0, nullptr, 0, parts, 2};
  kcache_build* build = nullptr;
  ASSERT_EQ(kcache_get(client_.handle(), &request, &build), KCACHE_OK);
  EXPECT_EQ(build, nullptr);
  const kcache_named_bytes file{"a/b", "code", 4};
  const kcache_entry entry{sizeof entry, &file, 1, nullptr, 0, 1500};
  ASSERT_EQ(kcache_put(client_.handle(), &request, &entry, nullptr), KCACHE_OK);
  request.key_parts = parts + 1;
  ASSERT_EQ(kcache_get(client_.handle(), &request, &build), KCACHE_OK);
  EXPECT_EQ(api::detail::files_of(build), (api::Files{{"a/b", "code"}}));
  EXPECT_EQ(kcache_build_served(build), KCACHE_SERVED_HIT);
  EXPECT_EQ(kcache_build_finish(client_.handle(), build), KCACHE_INVALID_ARGUMENT);
  kcache_build_release(build);
  EXPECT_EQ(figure("saved_milliseconds"), 1500U);
  request.key_parts = parts;
  request.key_part_count = 3;
  EXPECT_EQ(kcache_get(client_.handle(), &request, &build), KCACHE_INVALID_ARGUMENT);
  EXPECT_THAT(kcache_last_error(), HasSubstr("the part \"b\" twice"));
}

TEST_F(GetAndPut, AndBuildsAllUseOneConnection) {
  const auto sockets = [] {
    std::set<std::string> found;
    std::error_code ignored;
    for (const auto& open : fs::directory_iterator("/proc/self/fd")) {
      if (const std::string target = fs::read_symlink(open, ignored); target.starts_with("socket:"))
        found.insert(target);
    }
    return found;
  };
  client_.get("mine", "key");
  const auto before = sockets();
  EXPECT_THROW(
      client_.get_or_build("mine", "key", []() -> api::Files { throw std::runtime_error("failed"); }),
      std::runtime_error);
  EXPECT_EQ(client_.get_or_build("mine", "key", [] { return file_with("code"); }).served, Served::compiled);
  EXPECT_TRUE(client_.put("mine", "other", file_with("code")));
  EXPECT_EQ(sockets(), before);
}

// The file system is the judge of which names collide.
TEST_F(GetAndPut, TakeExactlyTheNamesThatCanBeWrittenBelowOneFolder) {
  std::mt19937 random(test_seed());
  const Strings parts = {"a", "a.b", "a-", "b", "\x01"};
  for (int round = 0; round < 30; ++round) {
    core::FileNames names;
    for (int step = 0; step < 12; ++step) {
      std::string name = parts[random() % parts.size()];
      while (random() % 2 == 0) name += "/" + parts[random() % parts.size()];
      const fs::path file = fs::path(path(std::to_string(round))) / name;
      std::error_code failure;
      fs::create_directories(file.parent_path(), failure);
      const bool is_free = !failure && !fs::exists(file);
      if (is_free) write(std::to_string(round) + "/" + name, "");
      EXPECT_EQ(static_cast<bool>(names.claim(name)), is_free) << name;
    }
  }
}

}  // namespace
}  // namespace kcache::lib_tests
