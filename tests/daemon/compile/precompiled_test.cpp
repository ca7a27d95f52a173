#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

class Precompiled : public DaemonTest {
 protected:
  // A kernel that has not been seen.
  Request next(const std::string& prefix, const std::string& body = "",
               const Strings& options = {"-Ifirst", "-Isecond"}) {
    ++number_;
    return request_for(
        path("k" + std::to_string(number_) + ".cu"),
        "// Kernel " + std::to_string(number_) + "\n" + prefix + "\n" + body + value_kernel(""), options);
  }

  void build_for(const std::string& prefix, const Strings& options = {"-Ifirst", "-Isecond"}) {
    const uint64_t built = figure("pch_built");
    for (int turn = 0; turn < 2; ++turn) compile(next(prefix, "", options));
    wait_for_figure("pch_built", built + 1);
  }

  Compiled expect_compile(const Request& request, bool uses_pch) const {
    const uint64_t used = figure("pch_used");
    Compiled compiled = expect_served(request, Served::compiled);
    EXPECT_EQ(figure("pch_used") - used, uses_pch ? 1U : 0U);
    return compiled;
  }

  int number_ = 0;
  const std::string include_ = "#include <a.h>";
  const std::string header_ = write("first/a.h", "#pragma once\n#include \"b.h\"\n") +
                              write("first/b.h", "#include <c.h>\n") + write("second/c.h", define_value(1));
};

TEST_F(Precompiled, GiveThePlainCodeOfEverySampleWithHeaders) {
  for (const char* name : {"cub_reduce.cu", "half_gelu.cu", "lto_reduce.cu"}) {
    const std::string text =
        must(read_file(sample(name))) +
        (std::string(name).starts_with("lto") ? must(read_file(sample("lto_operator.cu"))) : "");
    if (name[0] != 'l') build_for(text + define_value(1), toolkit_options());
    const Request request = request_for(path(name), text, toolkit_options());
    expect_compile(request, true);
    EXPECT_EQ(compile(request).served, Served::hit);
  }
}

TEST_F(Precompiled, GiveTheKeyOfAPlainCompileAlsoWhenHeadersComeAgain) {
  write("first/later.h", "#include <a.h>\n#include <c.h>\n");
  build_for(include_);
  const Request request = next(include_, "struct Between {};\n#include <later.h>\n");
  const Compiled with = expect_compile(request, true);
  ASSERT_EQ(cachectl({"purge", "--all"}).status, 0);
  restart_daemon({"--pch", "false"});
  EXPECT_EQ(expect_compile(request, false).key, with.key);
}

TEST_F(Precompiled, KeepPragmaOnceForAHeaderThatComesAgainUnderAnotherName) {
  write("second/c.h",
        "#pragma once\n#ifdef VALUE\n#undef VALUE\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n");
  fs::create_symlink("../second/c.h", "first/alias.h");
  build_for(include_);
  expect_compile(next(include_, "struct Between {};\n#include <c.h>\n"), true);
  expect_compile(next(include_, "struct Between {};\n#include <alias.h>\n"), false);
}

TEST_F(Precompiled, AreNotUsedOnceADeepHeaderIsEditedWithSizeAndMtimeUnchanged) {
  build_for(include_);
  const auto mtime = fs::last_write_time("second/c.h");
  fs::last_write_time(write("second/c.h", define_value(2)), mtime);
  expect_compile(next(include_), false);
  write("second/c.h", define_value(1));
  expect_compile(next(include_), true);
}

TEST_F(Precompiled, FollowAHeaderThatIsIncludedThroughAMacro) {
  write("first/chooses.h", "#include CHOSEN\n");
  const std::string prefix = "#define CHOSEN <c.h>\n#include <chooses.h>";
  build_for(prefix);
  const Request request = next(prefix);
  expect_compile(request, true);
  write("second/c.h", define_value(2));
  expect_compile(request, false);
}

TEST_F(Precompiled, FollowShadowingAndHasInclude) {
  const std::string prefix = "#if __has_include(<maybe.h>)\n#define VALUE 7\n#else\n#include <a.h>\n#endif";
  build_for(prefix);
  const Request request = next(prefix);
  expect_compile(request, true);
  for (const std::string file : {"first/c.h", "second/maybe.h"}) {
    write(file, define_value(3));
    expect_compile(request, false);
    fs::remove(file);
    expect_served(request, Served::hit);
  }
}

TEST_F(Precompiled, AreKeyedByMacrosBeforeAndBetweenTheIncludes) {
  write("first/uses.h", "constexpr int chosen = A + B;\n#define VALUE chosen\n");
  write("first/other.h", "");
  const auto prefix = [](int first, int second) {
    return "#define A " + std::to_string(first) + "\n#include <other.h>\n#define B " +
           std::to_string(second) + "\n#include <uses.h>";
  };
  build_for(prefix(1, 1));
  expect_compile(next(prefix(1, 1)), true);
  expect_compile(next(prefix(2, 1)), false);
  expect_compile(next(prefix(1, 2)), false);
}

TEST_F(Precompiled, LeaveTheLogOfAKernelThatWarnsOrFailsAsItIs) {
  build_for(include_);
  const Request warns = next(include_, "__device__ void f() { int unused; }");
  EXPECT_THAT(expect_compile(warns, false).output.log, HasSubstr("unused"));
  expect_served(warns, Served::hit);
  EXPECT_EQ(expect_compile(next(include_, "nonsense"), false).output.status, nvrtc_compilation_error);
}

TEST_F(Precompiled, AreNotKeptOfHeadersThatWarnOrNameTheProgram) {
  write("first/warns.h", define_value(1) + "__device__ void f() { int unused; }\n");
  write("first/names.h", define_value(1) + "constexpr int length = sizeof(__BASE_FILE__);\n");
  for (int turn = 0; turn < 3; ++turn) {
    EXPECT_THAT(expect_compile(next("#include <warns.h>"), false).output.log, HasSubstr("unused"));
    compile(next("#include <names.h>"));
    wait_for_figure("running", 0);
  }
  EXPECT_EQ(figure("pch_built"), 0U);
}

TEST_F(Precompiled, HeedAnOverloadOrASpecialisationAfterTheIncludes) {
  write("first/pick.h",
        "struct Tag {};\ntemplate <class T> __device__ int pick(T) { return 1; }\n"
        "template <class T> __device__ int call(T tag) { return pick(tag); }\n"
        "inline __device__ int used() { return call(Tag()); }\n#define VALUE used()\n");
  const std::string prefix = "#include <pick.h>";
  build_for(prefix);
  for (const char* later : {"__device__ int pick(Tag) { return 2; }",
                            "template <> __device__ int pick<Tag>(Tag) { return 3; }"}) {
    expect_compile(next(prefix, later), true);
  }
}

TEST_F(Precompiled, ServeInMemoryHeadersAndRelocatableCodeToo) {
  const auto headers = HeaderSet::of({{"memory.h", define_value(4)}});
  for (int turn = 0; turn < 3; ++turn) {
    Request request = next("#include \"memory.h\"", "", {"-rdc=true"});
    nvrtc_input(request).header_sets = {headers};
    expect_compile(request, turn == 2);
    if (turn == 1) wait_for_figure("pch_built", 1);
  }
}

TEST_F(Precompiled, StayWithinTheirBudgetAndDieWithTheirParent) {
  restart_daemon({"--max-pch-size", "12M"});
  build_for(include_);
  build_for("#include <b.h>");
  EXPECT_LE(figure("pch_size_bytes"), 12U << 20);
  expect_compile(next("#include <b.h>"), true);
  expect_compile(next(include_), false);
  kill(children_of(daemon().pid()).at(0), SIGKILL);
  expect_compile(next("#include <b.h>"), false);
}

TEST_F(Precompiled, AreTakenUpByTheRestOfABatch) {
  restart_daemon({"--workers", "1"});
  std::vector<Request> batch;
  for (int turn = 0; turn < 12; ++turn) batch.push_back(next(include_));
  const auto results = client().compile(batch);
  expect_direct(batch.back(), must(results.back()).output);
  EXPECT_GT(figure("pch_used"), 4U);
}

TEST_F(Precompiled, KeepWhatCommentsLineNumbersAndTheProgramsNameDo) {
  const std::string by_line = "#define L __LINE__\n#if L > 5\n#include <a.h>\n#else\n#define VALUE 9\n#endif";
  build_for(by_line);
  expect_compile(next(by_line), true);
  expect_compile(next("\n\n\n\n" + by_line), false);

  build_for(include_);
  EXPECT_THAT(expect_compile(next("/* uses first/*.h */\n" + include_), false).output.log,
              HasSubstr("nested comment"));
  const std::string twice =
      "#ifndef AGAIN\n#define AGAIN\n#include __FILE__\n#define DONE\n#endif\n#ifndef DONE\n#define VALUE "
      "3\n#else";
  for (int turn = 0; turn < 3; ++turn) {
    Request request = next(twice);
    nvrtc_input(request).source = Content::of(nvrtc_input(request).source.text + "\n#endif\n");
    expect_compile(request, false);
    wait_for_figure("running", 0);
  }
}

}  // namespace
}  // namespace kcache::testing
