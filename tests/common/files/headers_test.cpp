#include <fcntl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

class Headers : public DaemonTest {
 protected:
  static Request including(const std::string& prologue) {
    return request_for("k.cu", value_kernel(prologue), {"-Ifirst", "-Isecond"});
  }
};

TEST_F(Headers, EditedThreeDeepWithSizeAndMtimeUnchangedMiss) {
  write("first/a.h", "#include \"b.h\"\n");
  write("first/b.h", "#include <c.h>\n");
  const std::string deep = write("second/c.h", define_value(1));
  wait_until_settled(deep);
  const Request request = including("#include <a.h>");
  const Compiled before = expect_served(request, Served::compiled);
  expect_served(request, Served::hit);

  const auto mtime = fs::last_write_time(deep);
  write("second/c.h", define_value(2));
  fs::last_write_time(deep, mtime);
  wait_until_settled(deep);
  EXPECT_TRUE(expect_served(request, Served::compiled).output.cubin != before.output.cubin);
}

TEST_F(Headers, InAnImageThatReplacesAnotherWithEqualInodesAndTimesMiss) {
  SKIP_UNLESS_MOUNTS();
  fs::create_directory("first");
  for (const int value : {1, 2}) {
    write("tree/value.h", define_value(value));
    const Finished made =
        run(launch({on_path("mksquashfs"), "tree", std::to_string(value), "-all-time", "1700000000"}));
    ASSERT_EQ(made.status, 0) << made.err;
  }
  for (const char* image : {"1", "2"}) {
    const Finished mounted = run(launch({on_path("mount"), "-t", "squashfs", "-o", "loop", image, "first"}));
    if (mounted.status != 0) GTEST_SKIP() << "this machine cannot mount an image: " << mounted.err;
    expect_served(including("#include <value.h>"), Served::compiled);
    expect_served(including("#include <value.h>"), Served::hit);
    ASSERT_EQ(umount("first"), 0);
  }
}

// No test can mount a real one, so statx() is made to answer as NFS does.
TEST_F(Headers, ThatWereEditedFromAnotherMachineMiss) {
  write("cached.h", define_value(1));
  wait_until_settled(write("edited.h", define_value(2)));
  fs::create_directory("nfs");
  Launch program = cachectl_launch(
      {"compile", write("k.cu", value_kernel("#include <value.h>")), "--arch", "90", "--", "-Infs"});
  program.environment["LD_PRELOAD"] = built("../tests/libinterposer.so");
  for (const char* file : {"cached.h", "edited.h"}) {
    fs::remove("nfs/value.h");
    fs::create_symlink(path(file), "nfs/value.h");
    for (const char* served : {"compiled", "hit"}) EXPECT_EQ(json_report(program)["served"], served) << file;
  }
}

TEST_F(Headers, IncludedThroughAMacroMissWhenEdited) {
  const Request request = including("#define CHOSEN <value.h>\n#include CHOSEN");
  for (const int value : {1, 2}) {
    write("first/value.h", define_value(value));
    expect_served(request, Served::compiled);
    expect_served(request, Served::hit);
  }
}

TEST_F(Headers, ThatShadowAnotherMissAndUndoingThatHits) {
  write("second/value.h", define_value(1));
  const Request request = including("#include <value.h>");
  const Compiled original = expect_served(request, Served::compiled);
  write("first/value.h", define_value(2));
  expect_served(request, Served::compiled);
  fs::remove("first/value.h");
  EXPECT_EQ(expect_served(request, Served::hit).key, original.key);
}

TEST_F(Headers, TestedByHasIncludeMissWhenTheyAppearOrGo) {
  const Request request =
      including("#if __has_include(<sub/maybe.h>)\n#define VALUE 1\n#else\n#define VALUE 2\n#endif");
  write("second/sub/maybe.h", "");
  expect_served(request, Served::compiled);
  fs::remove_all("second");
  expect_served(request, Served::compiled);
  write("second/sub/maybe.h", "");
  expect_served(request, Served::hit);
}

TEST_F(Headers, ThatWereMissingAreFoundOnceTheyExist) {
  const Request request = including("#include <value.h>");
  EXPECT_THAT(expect_served(request, Served::compiled).output.log, HasSubstr("value.h"));
  write("second/value.h", define_value(1));
  EXPECT_EQ(expect_served(request, Served::compiled).output.status, status_success);
}

TEST_F(Headers, SavedDuringACompileAreStoredAsTheyWereCompiled) {
  write("first/value.h", define_value(1));
  write("first/last.h", "");
  const Request request = including("#include <value.h>\n#include <last.h>");
  const CompileOutput old_code = direct(request);
  SteppedRequest running(socket(), request);
  running.run_until_fetch("last.h");
  write("first/value.h", define_value(2));
  const Compiled raced = must(running.finish());
  EXPECT_TRUE(raced.output.cubin == old_code.cubin);

  expect_served(request, Served::compiled);
  write("first/value.h", define_value(1));
  EXPECT_EQ(expect_served(request, Served::hit).key, raced.key);
}

TEST_F(Headers, TouchedOrReplacedByEqualCopiesHit) {
  const std::string header = write("first/value.h", define_value(1));
  const Request request = including("#include <value.h>");
  expect_served(request, Served::compiled);
  fs::last_write_time(header, fs::last_write_time(header) - std::chrono::hours(1));
  expect_served(request, Served::hit);
  fs::rename(write("copy.h", define_value(1)), header);
  expect_served(request, Served::hit);
}

TEST_F(Headers, ThatAreOneFileDifferFromTwoEqualFiles) {
  const std::string once =
      "#pragma once\n#ifdef VALUE\n#undef VALUE\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n";
  write("first/a.h", once);
  fs::create_hard_link("first/a.h", "first/b.h");
  const Request request = including("#include <a.h>\n#include <b.h>");
  const Compiled linked = expect_served(request, Served::compiled);
  fs::remove("first/b.h");
  write("first/b.h", once);
  EXPECT_TRUE(expect_served(request, Served::compiled).output.cubin != linked.output.cubin);
}

TEST_F(Headers, AreNotHashedAgainWhileTheirSignaturesStay) {
  if (!wait_until_settled(write("first/value.h", define_value(1))))
    GTEST_SKIP() << "signatures are not trusted here";
  const Request request = including("#include <value.h>");
  compile(request);
  const auto digests_for_a_hit = [&] {
    SteppedRequest watched(socket(), request);
    EXPECT_EQ(must(watched.finish()).served, Served::hit);
    return watched.digests_asked();
  };
  EXPECT_EQ(digests_for_a_hit(), 0U);
  restart_daemon();
  EXPECT_EQ(digests_for_a_hit(), 1U);
  EXPECT_EQ(digests_for_a_hit(), 0U);
  restart_daemon({"--trust-stat", "false"});
  EXPECT_GT(digests_for_a_hit(), 0U);
  EXPECT_GT(digests_for_a_hit(), 0U);
}

TEST_F(Headers, ThatAreEditedThroughASharedMappingMiss) {
  std::vector<std::string> folders = {"first"};
  for (const char* folder : {"lower", "upper", "work", "merged"}) fs::create_directory(folder);
  const bool has_overlay = make_mounts_private() && mount("overlay", "merged", "overlay", 0,
                                                          "lowerdir=lower,upperdir=upper,workdir=work") == 0;
  if (has_overlay) {
    fs::create_directory("memory");
    ASSERT_EQ(mount("tmpfs", "memory", "tmpfs", 0, nullptr), 0);
    for (const char* folder : {"memory/upper", "memory/work", "volatile"}) fs::create_directory(folder);
    ASSERT_EQ(mount("overlay", "volatile", "overlay", 0,
                    "lowerdir=lower,upperdir=memory/upper,workdir=memory/work"),
              0);
    folders.insert(folders.end(), {"merged", "volatile"});
  }
  const std::string text = define_value(1);
  std::vector<char*> mappings;
  for (const std::string& folder : folders) {
    const Descriptor file(open(write(folder + "/value.h", text).c_str(), O_RDWR | O_CLOEXEC));
    void* mapping = mmap(nullptr, text.size(), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    ASSERT_NE(mapping, MAP_FAILED);
    mappings.push_back(static_cast<char*>(mapping) + text.find('1'));
    *mappings.back() = '2';
  }
  for (size_t index = 0; index < folders.size(); ++index) {
    SCOPED_TRACE(folders[index]);
    wait_until_settled(path(folders[index] + "/value.h"));
    const Request request =
        request_for(folders[index] + ".cu", value_kernel("#include <value.h>"), {"-I" + folders[index]});
    expect_served(request, Served::compiled);
    expect_served(request, Served::hit);
    *mappings[index] = '3';
    expect_served(request, Served::compiled);
    munmap(mappings[index] - text.find('1'), text.size());
  }
  if (!has_overlay) GTEST_SKIP() << "only the case without an overlay has run, as none can be mounted here";
  for (const char* folder : {"merged", "volatile", "memory"}) umount(folder);
}

TEST_F(Headers, ThatWereOnlyGuessedStayOutOfTheKey) {
  write("first/value.h", "#if 0\n#include <unused.h>\n#endif\n#include <used.h>\n");
  write("second/used.h", define_value(1));
  write("first/unused.h", "one");
  const Request request = including("#include <value.h>");
  const Compiled guessed = expect_served(request, Served::compiled);
  write("first/unused.h", "another");
  expect_served(request, Served::hit);
  ASSERT_EQ(cachectl({"purge", "--all"}).status, 0);
  EXPECT_EQ(must(SteppedRequest(socket(), request).finish()).key, guessed.key);
}

TEST_F(Headers, ThatAreFifosDevicesDirectoriesOrLoopsGetAPromptAnswer) {
  fs::create_directories("first/directory.h");
  fs::create_symlink("loop.h", "first/loop.h");
  fs::create_symlink("/dev/zero", "first/device.h");
  ASSERT_EQ(mkfifo("first/fifo.h", 0600), 0);
  for (const std::string name : {"directory.h", "loop.h", "device.h"}) {
    expect_served(including("#include <" + name + ">"), Served::compiled);
  }
  // Plain NVRTC would wait for a writer.
  EXPECT_THAT(compile(including("#include <fifo.h>")).output.log, HasSubstr("fifo.h"));
}

TEST_F(Headers, AreNotAloneInTheKeyWhenAnOptionReadsAFile) {
  const Request request =
      request_for_file(sample("spill.cu"), {"-Xptxas=--options-file=" + path("ptxas.txt")});
  write("ptxas.txt", "--maxrregcount=24\n");
  const Compiled before = expect_served(request, Served::compiled);
  expect_served(request, Served::hit);
  write("ptxas.txt", "--maxrregcount=48\n");
  EXPECT_TRUE(expect_served(request, Served::compiled).output.cubin != before.output.cubin);
}

TEST_F(Headers, HitInHundredsOfVariantsThatEachIncludeOtherFiles) {
  constexpr int variants = 200;
  const Request request = request_for("k.cu", value_kernel("#include <variant.h>"), {"-I."});
  Strings cubins;
  for (const Served expected : {Served::compiled, Served::hit}) {
    for (int variant = 0; variant < variants; ++variant) {
      const std::string part = "part" + std::to_string(variant) + ".h";
      write(part, define_value(variant));
      write("variant.h", "#include <" + part + ">\n");
      const Compiled compiled = compile(request);
      ASSERT_EQ(compiled.served, expected) << variant;
      cubins.push_back(compiled.output.cubin);
      EXPECT_TRUE(compiled.output.cubin == cubins[variant]) << variant;
    }
  }
  expect_served(request, Served::hit);
}

}  // namespace
}  // namespace kcache::testing
