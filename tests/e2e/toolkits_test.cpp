#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

class Toolkits : public BedTest {
 protected:
  // A working toolkit with the same version and soname, but other bytes: as a patch release is.
  std::string patched_copy(const std::string& folder, const std::string& patch) const {
    for (const std::string& library : toolkit().libraries) {
      const std::string name = folder + "/" + fs::path(library).filename().string();
      fs::remove(path(name));
      write(name, must(read_file(library)) + (library == toolkit().libraries.front() ? patch : ""));
    }
    return path(folder);
  }

  Request request_ = request_for_file(sample("saxpy.cu"));
};

TEST_F(Toolkits, OfAnotherPatchReleaseHaveOtherKeys) {
  const std::string patched = patched_copy("patched", "1");
  start_daemon({"--toolkit", patched});
  const Compiled first = compile(request_);
  const Compiled second = must(client(patched).compile(request_));
  EXPECT_EQ(second.served, Served::compiled);
  EXPECT_NE(second.key, first.key);
}

TEST_F(Toolkits, WithEqualContentAreOneWhereverTheyAre) {
  start_daemon();
  compile(request_);
  EXPECT_EQ(must(client(patched_copy("copy", "")).compile(request_)).served, Served::hit);
}

TEST_F(Toolkits, UpgradedInPlaceAreNeverServedUnderTheOldIdentity) {
  const std::string own = patched_copy("own", "1");
  wait_until_settled(must(find_toolkit(own)).libraries.back());
  start_daemon({"--toolkit", own});
  CacheClient long_lived = client(own);
  const Compiled before = must(long_lived.compile(request_));
  EXPECT_EQ(must(long_lived.compile(request_)).served, Served::hit);

  patched_copy("own", "2");
  const auto after = long_lived.compile(request_);
  EXPECT_TRUE(!after || after->key != before.key);
}

}  // namespace
}  // namespace kcache::testing
