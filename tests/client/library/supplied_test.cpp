#include <future>

#include "tests/client/library/library_test.hpp"

namespace kcache::lib_tests {
namespace {

class SuppliedResults : public LibraryTest {
 protected:
  void SetUp() override {
    setenv("XDG_CONFIG_HOME", root().c_str(), 1);
    unsetenv("KCACHE_SCOPE");
    start_daemon({"--supplied", "per-user", "--max-size", "40MiB"});
  }

  static api::Files one_file() { return {{"out", "code"}}; }
  api::Served served(const std::string& key = "key") const {
    return client_.get_or_build("mine", key, one_file).served;
  }
};

TEST_F(SuppliedResults, ComeBackWholeInManyPiecesAlsoAfterARestart) {
  std::string large(3'000'000, '\0');
  for (size_t at = 0; at < large.size(); ++at) large[at] = static_cast<char>(at % 251);
  const auto build = [&] { return api::Files{{"large", large}, {"empty", ""}}; };
  const api::Built built = client_.get_or_build("mine", "key", build);
  EXPECT_EQ(built.served, Served::compiled);
  restart_daemon({"--supplied", "per-user"});
  const api::Built found = client_.get_or_build("mine", "key", one_file);
  EXPECT_EQ(found.served, Served::hit);
  EXPECT_EQ(found.key, built.key);
  EXPECT_TRUE(found.files == build());
}

TEST_F(SuppliedResults, WorkFromC) {
  const kcache_build_request request{sizeof request, "mine", "key", 3, nullptr, 0, nullptr, 0};
  int result = 1;
  const auto make = [](void* context, kcache_build* build) {
    EXPECT_EQ(kcache_build_add_file(build, "out", "code", 4), KCACHE_OK);
    return *static_cast<int*>(context);
  };
  kcache_build* build = nullptr;
  EXPECT_EQ(kcache_get_or_build(client_.handle(), &request, make, &result, &build), KCACHE_COMPILE_FAILED);
  EXPECT_EQ(build, nullptr);
  result = 0;
  for (const kcache_served expected : {KCACHE_SERVED_COMPILED, KCACHE_SERVED_HIT}) {
    ASSERT_EQ(kcache_get_or_build(client_.handle(), &request, make, &result, &build), KCACHE_OK);
    EXPECT_EQ(kcache_build_served(build), expected);
    const char* name = nullptr;
    const char* data = nullptr;
    size_t size = 0;
    ASSERT_EQ(kcache_build_file(build, 0, &name, &data, &size), KCACHE_OK);
    EXPECT_EQ(name + std::string(data, size), "outcode");
    EXPECT_EQ(kcache_build_file(build, 1, &name, &data, &size), KCACHE_NOT_FOUND);
    EXPECT_EQ(kcache_build_add_file(build, "more", "", 0), KCACHE_INVALID_ARGUMENT);
    kcache_build_release(build);
  }
}

TEST_F(SuppliedResults, AreAwaitedForLongerThanTheStallTimeoutWhileTheBuilderLives) {
  EXPECT_TRUE(holds_with_some_limit([&](std::chrono::milliseconds limit) {
    const std::string stall_timeout = core::format_duration(limit);
    restart_daemon({"--supplied", "per-user", "--stall-timeout", stall_timeout});
    std::future<api::Served> waiter;
    const auto has_ended_within = [&](std::chrono::milliseconds time) {
      return waiter.wait_for(time) == std::future_status::ready;
    };
    client_.get_or_build("mine", stall_timeout, [&] {
      waiter = std::async(std::launch::async, [&] { return served(stall_timeout); });
      wait_until("there is a waiter", [&] { return figure("waiting") == 1 || has_ended_within({}); });
      has_ended_within(3 * limit);
      return one_file();
    });
    return waiter.get() == Served::joined;
  }));
}

TEST_F(SuppliedResults, CountOnceAgainstTheMemoryOfAUserWhoseRanksAllWaitForThem) {
  restart_daemon({"--supplied", "per-user", "--max-user-memory", "24MiB"});
  std::vector<std::future<api::Served>> waiters;
  client_.get_or_build("mine", "key", [&] {
    for (int rank = 0; rank < 7; ++rank)
      waiters.push_back(std::async(std::launch::async, [&] { return served(); }));
    wait_for_figure("waiting", waiters.size());
    return api::Files{{"large", std::string(9 * core::mebibyte, 'x')}};
  });
  for (auto& waiter : waiters) EXPECT_EQ(waiter.get(), Served::joined);
}

TEST_F(SuppliedResults, AreRefusedForANameThatLeadsOutsideAndNothingIsStored) {
  for (const std::string& name :
       Strings{"../x", "a/../../x", "a//b", "a/", "fine/x", "/x", "..", ".", "", std::string(256, 'x')}) {
    const auto build = [&] { return api::Files{{"fine", ""}, {name, "code"}}; };
    EXPECT_THAT(error_of(KCACHE_INVALID_ARGUMENT, [&] { client_.get_or_build("mine", "key", build); }),
                HasSubstr("the file name"));
  }
  EXPECT_EQ(served(), Served::compiled);
}

TEST_F(SuppliedResults, ThatAreTooLargeStillReachTheirBuilder) {
  const auto build = [] { return api::Files{{"large", std::string(11 * core::mebibyte, 'x')}}; };
  const api::Built built = api::Client(options(/*fallback=*/true)).get_or_build("mine", "key", build);
  EXPECT_EQ(built.served, Served::local);
  EXPECT_TRUE(built.files == build());
  EXPECT_THAT(built.bypass_reason, HasSubstr("a quarter of max-size"));
  EXPECT_EQ(error_of(KCACHE_DECLINED, [&] { client_.get_or_build("mine", "key", build); }),
            built.bypass_reason);
}

TEST_F(SuppliedResults, AreNotStoredIfAFileIsNamedOnlyAfterItHasChanged) {
  write("a.h", "1");
  const auto build = [&](const api::Dependencies& dependencies) {
    // File times move in ticks, so the file is written until its time is later than the build's start.
    const auto start = fs::file_time_type::clock::now();
    wait_until("the file is newer", [&] { return fs::last_write_time(write("a.h", "2")) > start; });
    dependencies.add("a.h");
    return one_file();
  };
  EXPECT_THAT(error_of(KCACHE_DECLINED, [&] { client_.get_or_build("mine", "key", build); }),
              HasSubstr("\"a.h\" changed during the build"));
}

TEST_F(SuppliedResults, AreNotStoredIfAFileIsNamedOnlyAfterItWasRemoved) {
  fs::create_symlink("include/deep/a.h", "link.h");
  write("include/deep/a.h", "1");
  write("b.h", "1");
  std::string named;
  bool is_removed = true;
  const auto build = [&](const api::Dependencies& dependencies) {
    const auto start = fs::file_time_type::clock::now();
    wait_until("the folder is newer", [&] {
      if (!is_removed) return true;
      write("include/deep/a.h", "1");
      fs::remove_all("include/deep");
      return fs::last_write_time("include") > start;
    });
    fs::remove(named == "b.h" ? "b.h" : "nothing");
    dependencies.add(named);
    return one_file();
  };
  for (const char* name : {"b.h", "include/deep/a.h", "link.h"}) {
    named = name;
    EXPECT_THAT(error_of(KCACHE_DECLINED, [&] { client_.get_or_build("mine", "key", build); }),
                HasSubstr("may have been removed during the build"));
  }
  is_removed = false;
  for (const Served served : {Served::compiled, Served::hit})
    EXPECT_EQ(client_.get_or_build("mine", "key", build).served, served);
}

TEST_F(SuppliedResults, AreStoredIfTheBuildWritesBesideAPathThatHadNoFile) {
  const auto build = [&](const api::Dependencies& dependencies) {
    const auto start = fs::file_time_type::clock::now();
    wait_until("the folder is newer", [&] {
      write("work/generated.h", "1");
      fs::remove_all("work");
      return fs::last_write_time(".") > start;
    });
    for (const char* name : {"./optional.h", "work/generated.h"}) dependencies.add(name);
    return one_file();
  };
  for (const Served served : {Served::compiled, Served::hit})
    EXPECT_EQ(client_.get_or_build("mine", "key", build).served, served);
  write("optional.h", "1");
  EXPECT_EQ(client_.get_or_build("mine", "key", [](const api::Dependencies&) { return one_file(); }).served,
            Served::compiled);
}

TEST_F(SuppliedResults, FindTheSameSecretInAFileAsPeopleSaveIt) {
  const std::string secret(32, 's');
  setenv("KCACHE_SCOPE", secret.c_str(), 1);
  EXPECT_EQ(served(), Served::compiled);
  unsetenv("KCACHE_SCOPE");
  for (const std::string& text : {secret, secret + "\n", "\xEF\xBB\xBF" + secret + " \r\n\r\n"}) {
    write("kcache/scope", text);
    EXPECT_EQ(served(), Served::hit);
  }
  write("kcache/scope", "hunter2\n");
  EXPECT_EQ(error_of(KCACHE_DECLINED, [&] { served(); }),
            "the secret in " + path("kcache/scope") + " must have 32 to 4096 characters");
}

}  // namespace
}  // namespace kcache::lib_tests
