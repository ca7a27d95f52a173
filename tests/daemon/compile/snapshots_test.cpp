#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

class FromSnapshots : public ReportTest {
 protected:
  // Returns a kernel that has not been seen, under a name that has not either.
  Request next(const std::string& prefix, const std::string& body = "",
               const Strings& options = {"-Ifirst", "-Isecond"}) {
    const std::string number = std::to_string(++number_);
    return request_for(path("k" + number + ".cu"),
                       prefix + "\n// Kernel " + number + "\n" + body + value_kernel(""), options);
  }

  // A snapshot may be ready only after its request has been answered.
  uint64_t settled_figure(const std::string& name) const {
    wait_for_figure("running", 0);
    return figure(name);
  }

  void make_snapshot(const std::string& prefix, const Strings& options = {"-Ifirst", "-Isecond"}) {
    const uint64_t built = settled_figure("pch_built");
    for (int turn = 0; turn < 2; ++turn) {
      compile(next(prefix, "", options));
      wait_for_figure("running", 0);
    }
    ASSERT_GT(settled_figure("pch_built"), built);
  }

  // The request must be compiled once, and give what plain NVRTC gives.
  Compiled expect_compile(const Request& request, bool uses_snapshot) const {
    const uint64_t used = settled_figure("pch_used");
    const uint64_t compiles = figure("compiles");
    Compiled compiled = expect_served(request, Served::compiled);
    EXPECT_EQ(settled_figure("pch_used") - used, uses_snapshot ? 1U : 0U);
    EXPECT_EQ(figure("compiles") - compiles, 1U);
    return compiled;
  }

  int number_ = 0;
  const std::string include_ = "#include <a.h>";
  const std::string header_ = write("first/a.h", "#pragma once\n#include \"b.h\"\n") +
                              write("first/b.h", "#include <c.h>\n") + write("second/c.h", define_value(1));
};

TEST_F(FromSnapshots, TheSecondKernelAfterTheSameHeadersIsCompiled) {
  const std::string text = must(read_file(sample("cub_reduce.cu")));
  expect_compile(request_for("first.cu", text, toolkit_options()), false);
  const Request second = request_for("the second.cu", text + "// More.\n", toolkit_options());
  expect_compile(second, true);
  EXPECT_EQ(compile(second).served, Served::hit);
  EXPECT_GT(settled_figure("pch_size_bytes"), 100 * mebibyte);
}

TEST_F(FromSnapshots, AnAssertNamesTheCallersOwnHeader) {
  for (const std::string folder : {"one", "another"}) {
    write(folder + "/check.h", define_value(1) + "inline __device__ void check(int x) { assert(x); }\n");
    const Strings options = {"-I" + path(folder)};
    const std::string prefix = "#include <check.h>";
    const std::string body = "__global__ void checked(int x) { check(x); assert(x > 1); }\n";
    expect_compile(next(prefix, body, options), false);
    const Request request = next(prefix, body, options);
    EXPECT_THAT(expect_compile(request, true).output.cubin, HasSubstr(path(folder + "/check.h")));
    expect_served(request, Served::hit);
  }
}

// NVRTC then makes its module id from the time of the program's file.
TEST_F(FromSnapshots, SourcesWithOnlyTemplatesAndLineInformationAreCompiled) {
  for (const std::string option : {"-lineinfo", "-G"}) {
    for (const bool is_second : {false, true}) {
      const std::string number = std::to_string(++number_);
      const std::string file =
          write("k" + number + ".cu",
                include_ + "\ntemplate <class T> __global__ void k(T* x) { *x = " + number + "; }\n");
      Request request = request_for_file(file, {"-Ifirst", "-Isecond", option});
      request.name_expressions = {"k<int>"};
      expect_compile(request, is_second);
      expect_served(request, Served::hit);
    }
  }
}

TEST_F(FromSnapshots, ACompileHasTheKeyOfAPlainOneAlsoWhenHeadersComeAgain) {
  write("first/later.h", "#include <a.h>\n#include <c.h>\n");
  make_snapshot(include_);
  const Request request = next(include_, "struct Between {};\n#include <later.h>\n");
  const Compiled with = expect_compile(request, true);
  report({"purge", "--all"});
  restart_daemon({"--pch", "false"});
  EXPECT_EQ(expect_compile(request, false).key, with.key);
  EXPECT_EQ(settled_figure("pch_built"), 0U);
}

TEST_F(FromSnapshots, PragmaOnceHoldsForAHeaderThatComesAgainUnderAnotherName) {
  write("second/c.h",
        "#pragma once\n#ifdef VALUE\n#undef VALUE\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n");
  fs::create_symlink("../second/c.h", "first/alias.h");
  make_snapshot(include_);
  // The file gets another inode.
  fs::rename(write("copy.h", read("second/c.h")), "second/c.h");
  expect_compile(next(include_, "#include <alias.h>\n"), true);
}

TEST_F(FromSnapshots, NothingIsCompiledOnceADeepHeaderIsEditedOrShadowed) {
  make_snapshot(include_);
  const auto mtime = fs::last_write_time("second/c.h");
  fs::last_write_time(write("second/c.h", define_value(2)), mtime);
  expect_compile(next(include_), false);
  write("second/c.h", define_value(1));
  expect_compile(next(include_), true);
  write("first/c.h", define_value(3));
  expect_compile(next(include_), false);
}

TEST_F(FromSnapshots, ACompileKnowsNothingOfFilesThatWereOnlyGuessedOrOfAbsentFolders) {
  write("first/a.h",
        "#if 0\n#include <guess.h>\n#endif\n#if __has_include(<sub/no.h>)\n#endif\n#include <c.h>\n");
  write("first/guess.h", "constexpr int guess = 1;\n");
  make_snapshot(include_);
  write("first/guess.h", "constexpr int guess = 2;\n");
  write("first/sub/new.h", "#undef VALUE\n#define VALUE guess\n");
  const Request request = next(include_, "#include <guess.h>\n#include <sub/new.h>\n");
  EXPECT_EQ(expect_compile(request, true).output.status, status_success);
}

TEST_F(FromSnapshots, WarningsErrorsAndLineInformationAreThoseOfAPlainCompile) {
  write("first/warns.h", define_value(1) + "inline __device__ void f() { int unused; }\n");
  const std::string prefix = "#pragma nv_diag_suppress 550\ntypedef int Early;\n#include <warns.h>";
  const Strings options{"-Ifirst", "-lineinfo"};
  make_snapshot(prefix, options);
  Request warns = next(prefix, "__device__ void g() { int later; }", options);
  write(file_name(warns.name), nvrtc_input(warns).source.text);
  EXPECT_THAT(expect_compile(warns, true).output.log,
              ::testing::AllOf(HasSubstr("unused"), HasSubstr("later")));
  EXPECT_EQ(expect_compile(next(prefix, "nonsense", options), true).output.status, nvrtc_compilation_error);
  // The time of a header only fills the line information, so it counts with exact paths alone.
  fs::last_write_time("first/warns.h", fs::last_write_time("first/warns.h") - std::chrono::hours(1));
  const uint64_t used = settled_figure("pch_used");
  compile(next(prefix, "", options));
  EXPECT_EQ(settled_figure("pch_used"), used + 1);
  Request exact = next(prefix, "", options);
  exact.paths = PathMode::exact;
  expect_compile(exact, false);
}

TEST_F(FromSnapshots, OnlyAProgramOfTheSameNameIsCompiledIfTheHeadersUseThatName) {
  write("first/names.h", "constexpr int sum = __BASE_FILE__[sizeof __BASE_FILE__ - 5];\n#define VALUE sum\n");
  const std::string prefix = "#include <names.h>";
  const Strings options{"-Ifirst"};
  const auto named = [&](const std::string& name) {
    Request request = next(prefix, "", options);
    request.name = name;
    return request;
  };
  expect_compile(named("k1.cu"), false);
  expect_compile(named("k1.cu"), true);
  expect_compile(named("k2.cu"), false);
}

TEST_F(FromSnapshots, NoProgramIsCompiledThatThePrefixHasLookedForOrWhoseNameIsAnOption) {
  const std::string prefix =
      "#if __has_include(<gamma.cu>)\n#define VALUE 1\n#else\n#define VALUE 2\n#endif\n#include "
      "\"second/empty.h\"";
  write("second/empty.h", "");
  for (const Strings& options : {Strings(), Strings{"-Ifirst"}}) {
    for (const char* name : {"alpha.cu", "gamma.cu", "-x.cu"}) {
      Request request = next(prefix, "", options);
      request.name = name;
      expect_compile(request, false);
    }
  }
}

TEST_F(FromSnapshots, ALibraryThatIsPastedIntoTheSourceIsReadOnce) {
  std::string library = define_value(1);
  for (int number = 0; number < 500; ++number)
    library += "__device__ inline int f" + std::to_string(number) + "(int x) { return x; }\n";
  make_snapshot(library);
  EXPECT_EQ(settled_figure("pch_built"), 2U) << "the second goes on from the first, which has no text";
  expect_compile(next(library), true);
  EXPECT_EQ(settled_figure("pch_built"), 2U);
}

TEST_F(FromSnapshots, TwoUnitsWithTheSameNameAndInternalSymbolsLinkTogether) {
  write("first/count.h",
        "namespace { __device__ int calls; }\nstatic __device__ __noinline__ int count() { return ++calls; "
        "}\n");
  for (const std::string kind : {"cubin", "ltoir"}) {
    const uint64_t used = settled_figure("pch_used");
    Strings units;
    // Neither has an external function, whose name would tell their symbols apart.
    for (const std::string type : {"char", "int", "long"}) {
      write("unit.cu", "#include <count.h>\ntemplate <class T> __global__ void k(T* x) { *x = count(); }\n");
      wait_for_figure("running", 0);
      units.push_back(fs::path(type).replace_extension(kind));
      report({"compile", "unit.cu", "--arch", "sm_90", "--emit", kind, "--no-fallback", "--name-expression",
              "k<" + type + ">", "-o", units.back(), "--", "-Ifirst", "-rdc=true"});
    }
    EXPECT_EQ(settled_figure("pch_used") - used, 2U);
    report(Strings{"link"} + units + Strings{"--arch", "sm_90", "-o", "linked"});
    EXPECT_THAT(read("linked"), ::testing::AllOf(HasSubstr("_Z1kIiEvPT_"), HasSubstr("_Z1kIlEvPT_")));
  }
}

TEST_F(FromSnapshots, AnotherUserIsServedOnlyWithEqualFilesAndNoSnapshotHasTheRestOfASource) {
  SKIP_UNLESS_ROOT();
  const auto compile_as = [&](uid_t user, int value) {
    const std::string folder = std::to_string(user);
    write(folder + "/include/a.h", define_value(value));
    const std::string source = write(folder + "/k.cu", value_kernel(include_ + "\n// TopSecret" + folder));
    EXPECT_EQ(chown(folder.c_str(), user, user), 0);
    const Strings options{"-I" + path(folder + "/include")};
    EXPECT_EQ(run(as_user(user, Strings{"compile", source, "--arch", "sm_90", "--no-fallback", "-o",
                                        folder + "/out", "--"} +
                                    options))
                  .status,
              0);
    EXPECT_TRUE(read(folder + "/out") == direct(request_for_file(source, options)).cubin);
    return settled_figure("pch_used");
  };
  EXPECT_EQ(compile_as(4001, 1), 0U);
  const std::string memory = writable_memory_of(descendants("kcache-snapshot").at(0));
  EXPECT_TRUE(contains(memory, include_));
  EXPECT_FALSE(contains(memory, "TopSecret"));
  EXPECT_EQ(compile_as(4002, 1), 1U);
  EXPECT_EQ(compile_as(4003, 2), 1U);
}

TEST_F(FromSnapshots, TheRestOfABatchIsCompiled) {
  restart_daemon({"--workers", "1"});
  std::vector<Request> batch;
  for (int turn = 0; turn < 12; ++turn) batch.push_back(next(include_));
  const auto results = client().compile(batch);
  expect_direct(batch.back(), must(results.back()).output);
  EXPECT_GT(settled_figure("pch_used"), 8U);
}

TEST_F(FromSnapshots, NothingIsCompiledOnceTheyAreKilledEvictedOrIdle) {
  compile(next(include_));
  EXPECT_GT(settled_figure("pch_size_bytes"), 0U);
  for (const pid_t snapshot : descendants("kcache-snapshot")) {
    EXPECT_EQ(status_field(snapshot, "Seccomp_filters"),
              std::to_string(std::stoi(status_field(getpid(), "Seccomp_filters")) + 2));
    kill(snapshot, SIGKILL);
  }
  wait_for_figure("pch_size_bytes", 0);
  expect_compile(next(include_), false);

  // With one worker, a snapshot gets no spare worker, which would double its size.
  restart_daemon({"--workers", "1"});
  compile(next(include_));
  const uint64_t size = settled_figure("pch_size_bytes");
  restart_daemon({"--workers", "1", "--max-pch-size", std::to_string(size * 3 / 2 / kibibyte) + "K"});
  make_snapshot(include_);
  make_snapshot("#include <b.h>", {"-Ifirst", "-Isecond", "-DOTHER"});
  wait_until("one snapshot is left", [&] { return descendants("kcache-snapshot").size() == 1; });
  expect_compile(next(include_), false);

  restart_daemon({"--config", write("kcached.toml", "")});
  make_snapshot(include_);
  EXPECT_GT(settled_figure("pch_size_bytes"), 0U);
  reload("snapshot_timeout = \"100ms\"\n");
  wait_until("only the warm parent's spare worker is left", [&] {
    return descendants("kcache-snapshot").empty() && descendants("kcache-spare").size() <= 1;
  });
  EXPECT_EQ(settled_figure("pch_size_bytes"), 0U);
}

TEST_F(FromSnapshots, NothingIsCompiledByAToolkitThatFailsItsCanary) {
  // This copy of NVRTC looks for its built-in header under another name, so kcache cannot tell when to step
  // in.
  const std::string folder = patched_copy("odd", "");
  const std::string library = "odd/" + file_name(toolkit().libraries.front());
  std::string bytes = read(library);
  for (size_t at = 0; (at = bytes.find("nvrtc_builtin_header", at)) != std::string::npos;) bytes[at] = 'N';
  write(library, bytes);
  report({"toolkit", "add", folder});
  const auto odd = [&] {
    Request request = next(include_);
    request.toolkit_place = folder;
    return request;
  };
  expect_compile(odd(), false);
  wait_until("doctor warns",
             [&] { return contains(cachectl({"doctor"}).out, "is served without snapshots"); });
  for (int turn = 0; turn < 2; ++turn) expect_compile(odd(), false);
}

TEST_F(FromSnapshots, OrNotHundredsOfIncludeFoldersGiveTheRightHeader) {
  Strings options;
  for (int number = 0; number < 300; ++number) {
    fs::create_directory("d" + std::to_string(number));
    options.push_back("-Id" + std::to_string(number));
  }
  std::string source;
  for (int number = 0; number < 30; ++number) {
    write("d299/sub/" + std::to_string(number) + ".h", "#undef VALUE\n" + define_value(number));
    source += "#include <sub/" + std::to_string(number) + ".h>\n";
  }
  const Request request = request_for("k.cu", value_kernel(source), options);
  expect_served(request, Served::compiled);
  expect_served(request, Served::hit);
  write("d150/sub/29.h", "#undef VALUE\n" + define_value(1000));
  expect_served(request, Served::compiled);
}

}  // namespace
}  // namespace kcache::testing
