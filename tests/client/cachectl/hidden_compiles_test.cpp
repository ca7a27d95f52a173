// "cachectl run --record" warns when a library's own cache has kept compiles out of the recording.

#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

class HiddenCompiles : public ReportTest {
 protected:
  Launch using_cache(const std::string& library, int kernels, const std::string& folder = "own cache") const {
    Launch program = python_client({});
    program.command = {program.command.front(), source_file("tests/frameworks/own_caches.py"), library,
                       path(folder), std::to_string(kernels)};
    return program;
  }

  // Returns what is printed to standard error.
  static std::string record(const Launch& program) {
    const Finished finished = run(under_cache(program, {"--record", "job.toml"}));
    EXPECT_EQ(finished.status, 0) << finished.err;
    return finished.err;
  }
};

TEST_F(HiddenCompiles, OfCupyAreCountedWithTheFolderAndWhatToDo) {
  EXPECT_EQ(record(using_cache("cupy", 2)), "");
  EXPECT_EQ(record(using_cache("cupy", 3)),
            "cachectl: warning: the recording lacks 2 kernels that CuPy took from its own cache in " +
                path("own cache") + ". Run again with CUPY_CACHE_DIR set to an empty folder\n");
  EXPECT_EQ(record(using_cache("cupy", 3, "empty")), "");
}

TEST_F(HiddenCompiles, OfCudaCoreAreCountedToo) {
  EXPECT_EQ(record(using_cache("core", 1)), "");
  EXPECT_THAT(record(using_cache("core", 2)),
              HasSubstr("1 kernel that cuda.core took from its own cache in " + path("own cache") + ". "));
}

TEST_F(HiddenCompiles, UnderAnotherRunInsideAreCountedOnceByTheRunThatRecords) {
  ASSERT_EQ(run(using_cache("cupy", 1)).status, 0);
  EXPECT_THAT(record(under_cache(using_cache("cupy", 2), {"--trace", "trace.json"})),
              ::testing::MatchesRegex("cachectl: warning: the recording lacks 1 kernel [^\n]*\n"));
}

TEST_F(HiddenCompiles, AreNotThoseThatAnotherProcessOfTheJobHasCompiled) {
  Launch twice = using_cache("cupy", 2);
  twice.command = Strings{"/bin/sh", "-c", R"("$@" && "$@")", "sh"} + twice.command;
  EXPECT_EQ(record(twice), "");
}

TEST_F(HiddenCompiles, AreNotTheProgramsOwnFilesNorKernelsThatCupyFindsDamaged) {
  ASSERT_EQ(run(using_cache("cupy", 1)).status, 0);
  const std::string cached = fs::directory_iterator("own cache")->path();
  Launch reading = using_cache("cupy", 1);
  reading.command = {reading.command.front(), "-c", "import sys; open(sys.argv[1]).close()", cached};
  EXPECT_THAT(record(reading), Not(HasSubstr("warning")));
  write(cached, "damaged");
  EXPECT_EQ(record(using_cache("cupy", 1)), "");
}

}  // namespace
}  // namespace kcache::testing
