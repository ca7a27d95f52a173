#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

class Listing : public ReportTest {
 protected:
  static Request named(const std::string& program, const std::string& kernel, int value = 0) {
    return request_for(program,
                       "__global__ void " + kernel + "(int* out) { *out = " + std::to_string(value) + "; }");
  }

  // Returns the first kernel of each entry that the flags select.
  Strings listed(const Strings& flags = {}) const {
    Strings names;
    const Json list = report(Strings{"list", "--sort", "name"} + flags);
    for (const Json& entry : list["entries"]) names.push_back(entry["kernel_names"][0]);
    return names;
  }
};

TEST_F(Listing, ShowsKernelsToolToolkitOwnerAndHitsAlsoAfterARestart) {
  Request request = request_for("default_program",
                                "namespace math { template <class T> __global__ void scale(T* x) {} }\n"
                                "namespace { __global__ void hidden() {} }\n"
                                "extern \"C\" __global__ void plain() {}\n");
  request.name_expressions = {"math::scale<float>", "math::scale<int>", "hidden"};
  const std::string version = compile(request).output.toolkit_version;
  for (int hit = 0; hit < 3; ++hit) compile(request);
  EXPECT_EQ(report({"list"})["entries"][0]["hits"], 3);
  restart_daemon();
  compile(request);
  const Json entry = report({"list"})["entries"][0];
  EXPECT_EQ(entry["kernel_names"], Json({"hidden", "math::scale", "plain"}));
  EXPECT_EQ(entry["name"], "default_program");
  EXPECT_EQ(entry["owners"][0]["uid"], geteuid());
  EXPECT_THAT(cachectl({"list"}).out,
              ::testing::ContainsRegex(" 4 +" + entry["owners"][0]["name"].get<std::string>() + " +NVRTC +" +
                                       version + " +hidden, math::scale, plain\n"));
}

TEST_F(Listing, NamesAProgramThatDoesNotCompileAfterAKernelIfItsOwnNameSaysNothing) {
  compile(request_for("default_program", "__global__ void alpha() { undeclared; }"));
  compile(request_for("mine.cu", "__global__ void beta() { undeclared; }"));
  compile(request_for("default_program", "__global__ void \xff\x1b() {}"));
  restart_daemon();
  const std::string list = cachectl({"list"}).out;
  for (const std::string title : {"alpha", "mine.cu", "\\xff\\x1b"})
    EXPECT_THAT(list, HasSubstr(" " + title + " (does not compile)\n"));
  EXPECT_EQ(listed({"--name", "alpha"}), Strings{"alpha"});
  EXPECT_EQ(report({"list"})["entries"].size(), 3U);
}

TEST_F(Listing, AndPurgingSelectByKernelToolAndToolkit) {
  for (const char* kernel : {"alpha", "beta", "gamma"}) compile(named("default_program", kernel));
  Request patched = named("default_program", "delta");
  patched.toolkit_place = patched_copy("patched", "1");
  report({"toolkit", "add", patched.toolkit_place});
  const std::string version = compile(patched).output.toolkit_version;
  EXPECT_EQ(listed({"--name", "ta"}), (Strings{"beta", "delta"}));
  compile(named("default_program", "beta"));
  EXPECT_EQ(report({"list", "--sort", "hits"})["entries"][0]["kernel_names"][0], "beta");
  const std::string digest = report({"list", "--name", "delta"})["entries"][0]["toolkit_digest"];

  const std::pair<Strings, int> cases[] = {{{"--name", "ta"}, 2},
                                           {{"--name", "default"}, 0},
                                           {{"--tool", "nvrtc"}, 4},
                                           {{"--tool", "nvjitlink"}, 0},
                                           {{"--toolkit", version}, 4},
                                           {{"--toolkit", "11.0"}, 0},
                                           {{"--toolkit", "./patched"}, 1},
                                           {{"--toolkit", digest.substr(0, 8)}, 1},
                                           {{"--toolkit", "./patched", "--name", "beta"}, 0},
                                           {{"--older-than", "1h30m"}, 0}};
  for (const auto& [flags, count] : cases)
    EXPECT_EQ(report(Strings{"purge", "--dry-run"} + flags)["entries"], count) << flags[1];
  expect_refusal({"purge", "--toolkit", fs::path(root()).parent_path()}, 1, "the daemon has no toolkit");
  expect_refusal({"purge", "--toolkit", "newest"}, 1, "is not a toolkit");
  expect_refusal({"purge", "--user", "no-such-user"}, 2, "neither the name of a user nor a uid");
  report({"purge", "--name", "ta"});
  EXPECT_EQ(listed(), (Strings{"alpha", "gamma"}));
}

TEST_F(Listing, AndPurgingSelectByUserButOnlyAnAdministratorNamesAnother) {
  SKIP_UNLESS_ROOT();
  for (const auto& [user, kernel] : {std::pair(4001, "first"), std::pair(4002, "second")}) {
    const std::string file = write("k.cu", nvrtc_input(named("", kernel)).source.text);
    json_report(as_user(user, {"compile", file, "--arch", "sm_90", "--no-fallback"}));
  }
  EXPECT_EQ(listed({"--user", "4002"}), Strings{"second"});
  expect_refusal(as_user(4001, {"purge", "--user", "4002"}), 1, "purge another user's entries");
  EXPECT_EQ(report({"purge", "--user", "4002"})["entries"], 1);
  EXPECT_EQ(listed(), Strings{"first"});
}

// CuPy gives each program a new name, in a new folder.
TEST_F(Listing, ExplainsAnEditedKernelWhoseProgramHasARandomName) {
  const std::string first = compile(named("/tmp/tmpa1b2/0f3c.cubin.cu", "square", 1)).key.value().hex();
  compile(named("/tmp/tmpc3d4/77e1.cubin.cu", "unrelated"));
  const std::string edited = compile(named("/tmp/tmpe5f6/b942.cubin.cu", "square", 2)).key.value().hex();
  const std::string text = cachectl({"explain", edited}).out;
  EXPECT_THAT(text, HasSubstr("(square) differs from the nearest entry, " + first.substr(0, 8)));
  EXPECT_THAT(text, HasSubstr("source"));
  EXPECT_THAT(text, Not(HasSubstr("was new")));
  EXPECT_THAT(cachectl({"explain", first}).out,
              HasSubstr("was new: all entries like it were compiled later"));
}

}  // namespace
}  // namespace kcache::testing
