#include <iterator>
#include <sstream>

#include "common/base/text.hpp"
#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

class Installation : public BedTest {
 protected:
  // Installed in one place, and then moved.
  void SetUp() override {
    const Finished installed = run({{KCACHE_CMAKE, "--install", built(".."), "--prefix", path("first")}});
    ASSERT_EQ(installed.status, 0) << installed.err;
    fs::rename("first", "a prefix");
  }
};

TEST_F(Installation, WorksFromAnyPrefixWithItsOwnPrograms) {
  Launch daemon = daemon_launch();
  daemon.command[0] = path("a prefix/bin/kcached");
  start_daemon(daemon);
  Launch command =
      cachectl_launch({"compile", sample("saxpy.cu"), "--arch", "sm_90", "--no-fallback", "-o", "out"});
  command.command[0] = path("a prefix/bin/cachectl");
  EXPECT_EQ(run(command).status, 0);
  EXPECT_TRUE(read("out") == direct(request_for_file(sample("saxpy.cu"))).cubin);
  const pid_t parent = children_of(this->daemon().pid()).at(0);
  EXPECT_THAT(fs::read_symlink("/proc/" + std::to_string(parent) + "/exe").string(),
              HasSubstr(path("a prefix")));
}

TEST_F(Installation, HasALibraryThatCannotClashWithAProgramsOwnProtobufOrGrpc) {
  std::istringstream symbols(run({{on_path("nm"), "--dynamic", "--defined-only", "--just-symbols",
                                   path("a prefix/lib/libkcache.so.1")}})
                                 .out);
  const Strings exported(std::istream_iterator<std::string>(symbols), {});
  EXPECT_THAT(exported, ::testing::Contains("kcache_compile@@KCACHE_1"));
  EXPECT_THAT(exported, ::testing::Each(Not(HasSubstr("kcache_v1_"))));
  EXPECT_THAT(exported, ::testing::Each(::testing::MatchesRegex("kcache_.*|KCACHE_1")));
  const auto needs = [&](const std::string& library) {
    std::istringstream lines(run({{on_path("readelf"), "--dynamic", path("a prefix/lib/" + library)}}).out);
    Strings needed;
    for (std::string line; std::getline(lines, line);) {
      if (contains(line, "(NEEDED)") && !contains(line, "ld-linux"))
        needed.push_back(line.substr(line.find('[') + 1, line.find(".so") - line.find('[') - 1));
    }
    return needed;
  };
  EXPECT_THAT(needs("libkcache.so.1"), ::testing::IsSubsetOf({"libc", "libm", "libnettle", "libnghttp2"}));
  for (const char* preloaded : {"libkcache-preload.so", "libkcache-ptx.so", "libkcache-stage.so"})
    EXPECT_THAT(needs(preloaded), ::testing::IsSubsetOf({"libdl", "libc"})) << preloaded;
}

TEST_F(Installation, IsFoundByCmakeAndPkgConfig) {
  start_daemon();
  fs::rename("a prefix", "prefix");
  write("user/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.22)\nproject(user C CXX)\nfind_package(kcache 0.1 "
        "REQUIRED)\nadd_executable(user user.cpp)\n"
        "target_link_libraries(user kcache::kcache)\ntarget_compile_options(user PRIVATE -Wall -Wextra "
        "-Wpedantic -Wconversion -Werror)\n");
  write("user/user.cpp",
        "#include <kcache/kcache.hpp>\nint main() { return kcache::Client().compile(kcache::Source(\"k.cu\", "
        "\"\").arch(\"90\")).cubin().empty(); }\n");
  Launch script =
      launch({"/bin/sh", "-ec",
              "$0 -S user -B user/build -G Ninja -DCMAKE_PREFIX_PATH=$PWD/prefix; $0 --build user/build; "
              "user/build/user;"
              "cc -std=c99 -Wall -Wpedantic -Werror prefix/share/doc/kcache/docs/examples/compile.c "
              "$(pkg-config --cflags --libs kcache);"
              "LD_LIBRARY_PATH=prefix/lib ./a.out",
              KCACHE_CMAKE});
  script.environment.insert(
      {{"PATH", environment_value("PATH")}, {"PKG_CONFIG_PATH", path("prefix/lib/pkgconfig")}});
  const Finished finished = run(script);
  EXPECT_EQ(finished.status, 0) << finished.out << finished.err;
  EXPECT_EQ(figure("compiles"), 2U);
}

TEST_F(Installation, HasAPythonModuleThatFindsItsLibrary) {
  start_daemon();
  Launch python = launch({fetched("python") + "/interpreter", "-c",
                          "import kcache; print(kcache.compile('', arch='90').served)"});
  python.environment["PYTHONPATH"] = path("a prefix/lib/python3/dist-packages");
  const Finished finished = run(python);
  EXPECT_EQ(finished.out, "compiled\n") << finished.err;
}

TEST_F(Installation, CompletesCommandsAndFlagsInBash) {
  const auto completions = [&](const std::string& words, int last) {
    return run({{"/bin/bash", "-c",
                 "source \"$0/share/bash-completion/completions/cachectl\"; COMP_WORDS=(cachectl " + words +
                     "); COMP_CWORD=" + std::to_string(last) +
                     "; _kcache \"$0/bin/cachectl\"; echo ${COMPREPLY[*]}",
                 path("a prefix")}})
        .out;
  };
  EXPECT_EQ(completions("ex", 1), "explain export\n");
  EXPECT_EQ(completions("toolkit r", 2), "remove\n");
  EXPECT_EQ(completions("purge --st", 2), "--stale\n");
}

TEST_F(Installation, NeverRefersToTheBuildFolder) {
  const std::string build = fs::canonical(built(".."));
  for (const auto& file : fs::recursive_directory_iterator("a prefix")) {
    if (!file.is_regular_file()) continue;
    EXPECT_FALSE(contains(must(read_file(file.path())), build + "/lib")) << file.path();
    EXPECT_FALSE(contains(must(read_file(file.path())), build + "/bin")) << file.path();
  }
}

}  // namespace
}  // namespace kcache::testing
