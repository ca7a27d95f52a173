// How the files of nvcc and ptxas are written, also on a full disk and beside other writers.

#include "common/request/file_set.hpp"
#include "tests/client/compilers/compiler_test.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

class PreloadNvccFiles : public CompilerTest {
 protected:
  PreloadNvccFiles() {
    // The cubin is far larger than any other file that the stages pass on.
    write("k.cu", "__device__ char large[4 << 20] = {1};\n");
    write("k.ptx",
          ".version 8.0\n.target sm_90\n.address_size 64\n.visible .global .b8 large[99999] = {1};\n");
    write("a.cpp", "int answer() { return 42; }\n");
  }

  Launch ptxas(const std::string& output) const {
    return program({ptxas_path(), "-arch=sm_90", "k.ptx", "-o", output});
  }

  // Stores an entry without any of the client's checks.
  void supply_directly(const BuildRequest& request, const std::vector<NamedFile>& files) const {
    FileSetWriter writer;
    for (const NamedFile& file : files) must(writer.add(file.name, file.content));
    const Supply supply{writer.take()};
    BuildCall call{request, &supply};
    ASSERT_EQ(must(run_call(*must(ItemStream::open(socket())), call)).served, Served::compiled);
  }

  // Makes the files, each with a second name. Returns what the program then does to them.
  std::string effect_on(const Strings& outputs, const std::string& content, const Launch& launch) const {
    for (const std::string& output : outputs) {
      fs::remove(output);
      fs::remove(output + ".link");
      fs::permissions(write(output, content), fs::perms::owner_read | fs::perms::owner_write);
      fs::create_hard_link(output, output + ".link");
    }
    EXPECT_EQ(run(launch).status, 0);
    std::ostringstream effect;
    for (const std::string& output : outputs) {
      effect << output << ": mode " << std::oct << static_cast<int>(fs::status(output).permissions())
             << std::dec << ", " << fs::file_size(output) << " bytes, " << fs::file_size(output + ".link")
             << " by the link\n";
    }
    return effect.str();
  }
};

TEST_F(PreloadNvccFiles, TakeThePlaceOfEarlierOnesAsTheCompilersDo) {
  // LLVM's programs rename a draft.
  const std::string renaming = make_program("renaming/g++", R"(
    int main(int count, char** given) {
      if (strcmp(given[count - 1], "out") != 0) return execv("/usr/bin/g++", (given[0] = "/usr/bin/g++", given));
      FILE* draft = fopen("draft", "w");
      return fputs("object", draft) < 0 || fclose(draft) != 0 || rename("draft", "out") != 0;
    })");
  const std::pair<Launch, Strings> cases[] = {
      {ptxas("out"), {"out"}},
      {nvcc({"-c", "-MD", "-MF", "rule", "a.cpp", "-o", "out"}), {"out", "rule"}},
      {nvcc({"-c", "-ccbin", renaming, "a.cpp", "-o", "out"}), {"out"}},
      {nvcc({"-fatbin", "k.ptx", "-o", "out"}), {"out"}},
      {nvcc({"-shared", "-L" + nvcc_toolkit() + "/lib", write("empty.cu", ""), "-o", "out"}), {"out"}},
  };
  for (const auto& [launch, outputs] : cases) {
    SCOPED_TRACE(::testing::PrintToString(launch.command));
    const uint64_t hits = figure("hits");
    const std::string on_empty = effect_on(outputs, "", launch);
    const std::string on_earlier = effect_on(outputs, "earlier", launch);
    EXPECT_EQ(effect_on(outputs, "earlier", under_cache(launch)), on_earlier);
    EXPECT_EQ(effect_on(outputs, "", under_cache(launch)), on_empty);
    EXPECT_EQ(effect_on(outputs, "earlier", under_cache(launch)), on_earlier);
    EXPECT_EQ(figure("hits"), hits + 2);
  }
}

TEST_F(PreloadNvccFiles, OnAFullDiskAreThoseOfAPlainRunAndAreNotStored) {
  SKIP_UNLESS_MOUNTS();
  if (getpagesize() != 4096) GTEST_SKIP() << "a larger page of a tmpfs holds the whole cubin";
  const std::pair<Launch, std::string> cases[] = {
      {ptxas("disk/out"), "disk/out"},
      {nvcc({"-fatbin", "-no-compress", "k.ptx", "-o", "disk/out"}), "disk/out"},
      {nvcc({"-c", "-MD", "-MF", "disk/rule", "a.cpp"}), "disk/rule"},
      {nvcc({"-c", "a.cpp", "-o", "disk/out"}), "disk/out"},
  };
  for (const auto& [launch, output] : cases) {
    SCOPED_TRACE(::testing::PrintToString(launch.command));
    {
      const FullDisk full(path("disk"), launch.command[0] == ptxas_path() ? 4096 : 0);
      EXPECT_EQ(counts(compare_with_plain(launch, {output})), one_bypass);
    }
    expect_miss_then_hit(launch, {output});
    const FullDisk full(path("disk"), 0);
    EXPECT_EQ(counts(compare_with_plain(launch, {output})), one_bypass);
  }
}

TEST_F(PreloadNvccFiles, AreNotStoredIfOneThatTheStagesPassOnWasCutShort) {
  SKIP_UNLESS_MOUNTS();
  Launch compile = nvcc({"-fatbin", "k.cu"});
  compile.environment["TMPDIR"] = path("disk");
  {
    const FullDisk full(path("disk"), 3 << 20);
    Finished finished;
    const Json summary = summarize(compile, finished);
    EXPECT_EQ(finished.status, 0) << "nvcc no longer overlooks this: " << finished.err;
    EXPECT_THAT(summary["bypasses"].dump(), HasSubstr("could not write a file"));
  }
  expect_miss_then_hit(compile, {"k.fatbin"});
}

TEST_F(PreloadNvccFiles, AreStoredAsTheRunWroteThemWhateverOthersWriteThere) {
  const std::pair<Launch, Strings> cases[] = {
      {ptxas("out"), {"out"}},
      {nvcc({"-c", "-MD", "-MF", "rule", "a.cpp", "-o", "out"}), {"out", "rule"}},
      {nvcc({"-ptx", "k.cu", "-o", "out"}), {"out"}},
  };
  for (const auto& [launch, outputs] : cases) {
    SCOPED_TRACE(::testing::PrintToString(launch.command));
    {
      const CompetingWriter writer(outputs);
      EXPECT_EQ(counts_of(launch), one_miss);
    }
    EXPECT_EQ(counts(compare_with_plain(launch, outputs)), one_hit);
  }
}

// Triton runs its own ptxas, which kcache does not watch.
TEST_F(PreloadNvccFiles, OfTritonAreNotStoredIfPtxasWasCutShort) {
  SKIP_UNLESS_MOUNTS();
  if (getpagesize() != 4096) GTEST_SKIP() << "a larger page of a tmpfs holds the whole cubin";
  // The disk fills up just before ptxas starts.
  const std::string job = write("job.py", R"(
import os, subprocess, sys, tempfile, triton_kernels
real_run = subprocess.run
def run(command, **more):
    if sys.argv[1] == "full" and "-o" in command:
        with open(tempfile.gettempdir() + "/filler", "wb") as filler:
            free = os.fstatvfs(filler.fileno())
            filler.write(bytes(free.f_bavail * free.f_bsize - 4096))
    return real_run(command, **more)
subprocess.run = run
print(len(triton_kernels.compile_kernel(*triton_kernels.KERNELS[0]).asm["cubin"]))
)");
  const auto triton = [&](const std::string& disk) {
    fs::remove_all("triton");
    Launch python = program({fetched("triton") + "/interpreter", job, disk});
    python.environment.insert({{"PYTHONPATH", fetched("triton") + ":" + source_file("tests/frameworks")},
                               {"TRITON_CACHE_DIR", path("triton")},
                               {"TMPDIR", path("disk")}});
    const Finished finished = run(under_cache(python));
    EXPECT_EQ(finished.status, 0) << finished.err;
    return std::stoi(finished.out);
  };
  int cut_size = 0;
  {
    const FullDisk full(path("disk"), 1 << 20);
    cut_size = triton("full");
  }
  EXPECT_EQ(figure("entries"), 0U);
  EXPECT_GT(triton("roomy"), cut_size);
  EXPECT_EQ(figure("entries"), 1U);
}

TEST_F(PreloadNvccFiles, OfTritonAreNoDifferentToARefreshInAnotherFolder) {
  const std::string kernels = must(read_file(source_file("tests/frameworks/triton_kernels.py")));
  const auto refresh_in = [&](const std::string& folder, int age_hours) {
    const std::string job = write(folder + "/" + folder + ".py", kernels);
    fs::last_write_time(job, fs::last_write_time(job) - std::chrono::hours(age_hours));
    Launch python = program({fetched("triton") + "/interpreter", job, "2"});
    python.environment.insert({{"PYTHONPATH", fetched("triton")}, {"TRITON_CACHE_DIR", path(folder)}});
    Finished finished;
    return summarize(python, finished, {"--refresh"});
  };
  refresh_in("one", 1);
  const Json summary = refresh_in("a-longer-name", 0);
  EXPECT_EQ(summary["misses"], 2);
  EXPECT_EQ(summary["differences"], Json::array());
  EXPECT_EQ(figure("entries"), 2U);
}

// Release 0.2.0 has 1 in its keys, and may have stored what a full disk or another writer had left.
TEST_F(PreloadNvccFiles, AreNotTakenFromAnEntryOfAnEarlierRelease) {
  Launch assemble = ptxas("out");
  assemble.environment["KCACHE_PATHS"] = "exact";
  for (const uint64_t version : {1, 2}) {
    Hasher key;
    key.field("version", version).field("paths", static_cast<uint64_t>(PathMode::exact));
    key.field("name", ptxas_path()).field("started as", ptxas_path());
    key.field("program", fs::canonical(ptxas_path()).string()).field("preloaded", "").field("native", "");
    for (const char* word : {"-arch=sm_90", "k.ptx", "-o out"}) key.field("word", word);
    key.field("source", content_digest(read("k.ptx")));
    key.field("cwd", fs::canonical(root()).string()).field("pwd", "");
    const std::string secret = assemble.environment["KCACHE_SCOPE"] += "s";
    supply_directly({"ptxas", std::string(key.finish().view()), "PTX", secret},
                    {{"output", "stale"}, {"dependencies", ""}, {"messages", ""}, {"replaces", ""}});
    // The second entry shows that nothing but the number keeps the first from being served.
    EXPECT_EQ(counts_of(assemble), version == 1 ? one_miss : one_hit);
    EXPECT_EQ(read("out") == "stale", version == 2);
  }
}

TEST_F(PreloadNvccFiles, ThatAnEarlierReleaseHasStoredCutShortAreBuiltAgain) {
  ASSERT_EQ(run(ptxas("whole")).status, 0);
  Launch python = program({fetched("python") + "/interpreter", "-c", R"(
import kcache, pathlib
print(len(kcache.get_or_build("mine", "key", lambda: {"k.cubin": pathlib.Path("whole").read_bytes()})["k.cubin"]))
)"});
  python.environment["PYTHONPATH"] = built("../lib/python3/dist-packages");
  for (const size_t size : {0, 4096}) {
    const std::string secret = python.environment["KCACHE_SCOPE"] += "s";
    supply_directly({"mine", "key", "", secret}, {{"k.cubin", read("whole").substr(0, size)}});
    const uint64_t entries = figure("entries");
    for (int turn = 0; turn < 2; ++turn) EXPECT_EQ(std::stoul(run(python).out), read("whole").size());
    EXPECT_EQ(figure("entries"), entries);
  }
}

}  // namespace
}  // namespace kcache::testing
