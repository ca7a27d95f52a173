#include <sys/mount.h>

#include "common/base/units.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

class Disk : public ReportTest {
 protected:
  static constexpr unsigned entries = 6;

  void fill() const {
    for (unsigned seed = 0; seed < entries; ++seed) compile(bulky(seed, 16'384));
  }

  // The store's files of this kind.
  std::vector<fs::path> files(const std::string& extension) const {
    std::vector<fs::path> found;
    for (const auto& file : fs::directory_iterator("store/rocksdb")) {
      if (file.path().extension() == extension || file.path().filename().string().starts_with(extension))
        found.push_back(file.path());
    }
    return found;
  }

  static void flip(const fs::path& file) {
    std::string bytes = must(read_file(file));
    if (!bytes.empty()) bytes[bytes.size() / 2] ^= 4;
    must(write_file(file, bytes));
  }

  static uint64_t bytes_in(const std::string& folder) {
    uint64_t total = 0;
    std::error_code gone;
    for (const auto& file : fs::directory_iterator(folder))
      total += std::max<int64_t>(file.file_size(gone), 0);
    return total;
  }
};

TEST_F(Disk, TruncatedOrFlippedFilesAreNeverServedAndTheStoreRefills) {
  std::vector<std::string> expected;
  for (unsigned seed = 0; seed < entries; ++seed) expected.push_back(direct(bulky(seed, 16'384)).cubin);
  for (const std::string kind : {".log", ".blob", ".sst", "MANIFEST"}) {
    for (const bool truncates : {false, true}) {
      SCOPED_TRACE(kind);
      report({"purge", "--all"});
      fill();
      if (kind != ".log") restart_daemon();
      stop_daemon(SIGKILL);
      ASSERT_THAT(files(kind), Not(::testing::IsEmpty()));
      for (const fs::path& file : files(kind))
        truncates ? fs::resize_file(file, fs::file_size(file) / 2) : flip(file);
      start_daemon();
      wait_until("every entry hits again", [&] {
        unsigned hits = 0;
        for (unsigned seed = 0; seed < entries; ++seed) {
          const auto compiled = try_compile(bulky(seed, 16'384));
          EXPECT_TRUE(!compiled || compiled->output.cubin == expected[seed]);
          hits += compiled && compiled->served == Served::hit ? 1 : 0;
        }
        return hits == entries;
      });
      wait_until("the store is whole", [&] { return cachectl({"purge", "--all"}).status == 0; });
    }
  }
}

TEST_F(Disk, VerifyFindsAndRemovesADamagedEntry) {
  fill();
  restart_daemon();
  EXPECT_EQ(report({"verify"})["entries"], entries);
  stop_daemon(SIGTERM);
  flip(files(".blob").at(0));
  start_daemon();
  EXPECT_EQ(report({"verify"}, 1)["damaged"].size(), 1U);
  EXPECT_EQ(report({"verify"})["entries"], entries - 1);
}

TEST_F(Disk, ThatFillsStopsStoringButNotCompilingAndStoringResumesByItself) {
  stop_daemon(SIGTERM);
  if (!mount_private("small/rocksdb", "size=200m")) GTEST_SKIP() << "mounting a file system needs root";
  write("small/FORMAT", read("store/FORMAT"));
  start_daemon({"--store", path("small")});
  compile(numbered(1));
  ASSERT_FALSE(write_file("small/rocksdb/filler", std::string(200 * mebibyte, 'x')));
  for (unsigned seed = 0; seed < 3; ++seed) expect_served(bulky(seed, 16'384), Served::compiled);
  expect_served(numbered(1), Served::hit);
  EXPECT_EQ(figure("not_stored"), 3U);
  EXPECT_THAT(cachectl({"doctor"}).out, HasSubstr("No space left"));

  fs::remove("small/rocksdb/filler");
  wait_until("storing has resumed", [&] { return compile(numbered(2)).served == Served::hit; });
  restart_daemon({"--store", path("small")});
  expect_served(numbered(2), Served::hit);
  umount2("small/rocksdb", MNT_DETACH);
}

TEST_F(Disk, ThatIsFullAtTheStartGivesHitsAndStoringResumesOnceItIsCleared) {
  SKIP_UNLESS_MOUNTS();
  // With a little room the database opens for writing, and with none it does not.
  for (const uint64_t room : {uint64_t{0}, 64 * kibibyte, 128 * kibibyte}) {
    SCOPED_TRACE(room);
    stop_daemon(SIGTERM);
    ASSERT_TRUE(mount_private("store/rocksdb", "size=20m"));
    start_daemon();
    compile(numbered(1));
    stop_daemon(SIGTERM);
    ASSERT_FALSE(write_file("store/rocksdb/filler", std::string(20 * mebibyte, 'x')));
    fs::resize_file("store/rocksdb/filler", fs::file_size("store/rocksdb/filler") - room);
    start_daemon();
    expect_served(numbered(1), Served::hit);
    for (unsigned seed = 0; seed < 3; ++seed) expect_served(bulky(seed, 65'536), Served::compiled);
    EXPECT_GT(figure("not_stored"), 0U);

    fs::remove("store/rocksdb/filler");
    wait_until("storing has resumed", [&] { return compile(numbered(2)).served == Served::hit; });
    restart_daemon();
    for (const int value : {1, 2}) expect_served(numbered(value), Served::hit);
    umount2("store/rocksdb", MNT_DETACH);
  }
}

TEST_F(Disk, SpaceComesBackAfterAPurgeAndAfterEviction) {
  for (unsigned seed = 0; seed < 8; ++seed) compile(bulky(seed, 256 * kibibyte));
  EXPECT_GT(bytes_in("store/rocksdb"), 6 * mebibyte);
  restart_daemon({"--max-size", "1M"});
  wait_until("evicted entries are off the disk", [&] { return bytes_in("store/rocksdb") < 2 * mebibyte; });
  compile(bulky(9, 128 * kibibyte));
  report({"purge", "--all"});
  EXPECT_LT(bytes_in("store/rocksdb"), 128 * kibibyte);
}

TEST_F(Disk, AStoreThatIsRemovedUnderTheDaemonIsStartedAnew) {
  compile(numbered(1));
  fs::remove_all("store");
  wait_until("there is a new store", [&] { return fs::exists("store/FORMAT") && try_compile(numbered(2)); });
  restart_daemon();
  expect_served(numbered(2), Served::hit);
}

// No test can mount a real one, so statfs() is made to say that it is.
TEST_F(Disk, OnANetworkFileSystemEarnsAWarningFromTheDaemonAndFromDoctor) {
  stop_daemon(SIGTERM);
  Launch launch = daemon_launch();
  launch.environment["LD_PRELOAD"] = built("../tests/libinterposer.so");
  start_daemon(launch);
  EXPECT_THAT(daemon().err(), HasSubstr("network file system (NFS)"));
  EXPECT_THAT(cachectl({"doctor"}).out, HasSubstr("network file system (NFS)"));
}

// These files must never be written anew: they are what the first release stored.
TEST_F(Disk, TheFirstReleasesStoreAndBundleOpenWhole) {
  fs::copy(source_file("tests/data/store-1"), "released", fs::copy_options::recursive);
  for (const bool from_bundle : {false, true}) {
    restart_daemon({"--store", path(from_bundle ? "imported" : "released"), "--toolkit",
                    fetched("cuda-12") + "/nvidia"});
    if (from_bundle) report({"import", source_file("tests/data/bundle-1")});
    EXPECT_EQ(report({"verify"})["entries"], 3);
    write("include/value.h", define_value(1));
    const Request requests[] = {numbered(1),
                                request_for("k.cu", value_kernel("#include <value.h>"), {"-Iinclude"}),
                                request_for("bad.cu", "nonsense")};
    for (const Request& request : requests) expect_first_release_hit(request);
  }
}

TEST_F(Disk, APurgeOfOneEntryRewritesNoOther) {
  constexpr size_t entry_bytes = 256 * kibibyte;
  Strings keys;
  for (unsigned seed = 0; seed < 16; ++seed)
    keys.push_back(compile(bulky(seed, entry_bytes)).key.value().hex());
  const auto written = [&] {
    const std::string counts = must(read_file("/proc/" + std::to_string(daemon().pid()) + "/io"));
    return std::stoull(counts.substr(counts.find("wchar:") + 6));
  };
  const uint64_t before = written();
  EXPECT_EQ(cachectl({"purge", keys[3]}).status, 0);
  EXPECT_LT(written() - before, entry_bytes);
  EXPECT_EQ(figure("entries"), 15U);
}

}  // namespace
}  // namespace kcache::testing
