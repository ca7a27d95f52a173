// Changes what nvcc depends on at random, and compares every run with a plain one. $KCACHE_TEST_SEED chooses
// other changes, and $KCACHE_TEST_SCALE makes more of them.

#include <random>
#include <thread>

#include "tests/client/compilers/compiler_test.hpp"

namespace kcache::testing {
namespace {

// Each macro has a default, so every state compiles. Each also reaches the output.
constexpr const char* changing_source = R"(
#include "device.h"
#include <shadowed.h>
#if __has_include(<optional.h>)
#include <optional.h>
#else
#define OPTIONAL 0
#endif
#define TEXT(x) #x
#define VALUE_OF(x) TEXT(x)
#define ALL VALUE_OF(SHADOWED OPTIONAL OPTION BEFORE AFTER HOST_COMPILER)
#ifndef __CUDA_ARCH__
#include "host.h"
const char* on_host = ALL VALUE_OF(HOST);
#endif
extern "C" __global__ void store(char* out, int at) { *out = ALL[at] + DEVICE; }
)";

class PreloadNvccAtRandom : public CompilerTest {
 protected:
  // Each switch is off at first, and changes one thing that the output depends on.
  struct Switch {
    std::string name;
    std::function<void(bool)> set;
    bool is_on = false;
  };

  PreloadNvccAtRandom() {
    write_in_checkouts("k.cu", changing_source);
    write_in_checkouts("second/shadowed.h", "#define SHADOWED 0\n");
    write("on-cpath/optional.h", "#define OPTIONAL 2\n");
    write("host.c",
          "#include <unistd.h>\nint main(int count, char** given) {\n  char* all[1000] = {\"/usr/bin/g++\", "
          "MACRO};\n"
          "  for (int at = 1; at < count; ++at) all[at + 1] = given[at];\n  return execv(all[0], all);\n}\n");
    add_file("device.h", "#define DEVICE 0\n", "#define DEVICE 1\n");
    add_file("host.h", "#define HOST 0\n", "#define HOST 1\n");
    add_file("first/shadowed.h", "", "#define SHADOWED 1\n");
    add_file("second/optional.h", "", "#define OPTIONAL 1\n");
    add_file("options", "-DOPTION=0\n", "-DOPTION=1\n");
    add_variable("NVCC_PREPEND_FLAGS", "-DBEFORE=1");
    add_variable("NVCC_APPEND_FLAGS", "-DAFTER=1");
    add_variable("CPATH", path("on-cpath"));
    add_variable("CPLUS_INCLUDE_PATH", path("on-cpath"));
    add_variable("NVCC_CCBIN", path("named/g++"));
    switches_.push_back(
        {"the named host compiler", [this](bool is_on) { make_host_compiler("named/g++", is_on ? 1 : 2); }});
    switches_.push_back({"a host compiler earlier on PATH", [this](bool is_on) {
                           fs::remove("early/gcc");
                           if (is_on) make_host_compiler("early/gcc", 3);
                         }});
    for (const Switch& each : switches_) each.set(false);
  }

  void write_in_checkouts(const std::string& name, const std::string& content) const {
    for (const std::string& checkout : checkouts_) {
      const std::string file = write((checkout + "/").append(name), content);
      if (content.empty()) fs::remove(file);
    }
  }

  // An empty text stands for no file.
  void add_file(const std::string& name, const std::string& off, const std::string& on) {
    switches_.push_back({name, [=, this](bool is_on) { write_in_checkouts(name, is_on ? on : off); }});
  }

  void add_variable(const std::string& name, const std::string& value) {
    switches_.push_back({name, [=, this](bool is_on) {
                           variables_.erase(name);
                           if (is_on) variables_[name] = value;
                         }});
  }

  void make_host_compiler(const std::string& name, int value) const {
    const std::string macro = "-DMACRO=\"-DHOST_COMPILER=" + std::to_string(value) + "\"";
    ASSERT_EQ(run(program({on_path("gcc"), macro, "host.c", "-o", write(name, "")})).status, 0);
  }

  void flip(Switch& one) {
    one.is_on = !one.is_on;
    one.set(one.is_on);
    history_ += one.name + (one.is_on ? " on; " : " off; ");
  }

  Launch compile_in(const std::string& checkout) const {
    const std::string top = path(checkout);
    Launch compile = nvcc({"-c", "-MD", "-I" + top + "/first", "-I" + top + "/second", "--options-file",
                           "options", top + "/k.cu"},
                          checkout);
    compile.environment["PATH"] = path("early") + ":/usr/bin:/bin";
    compile.environment.insert(variables_.begin(), variables_.end());
    return compile;
  }

  std::string compare() {
    SCOPED_TRACE(history_);
    const Json summary =
        compare_with_plain(compile_in(checkouts_[random_() % checkouts_.size()]), {"k.o", "k.d"});
    EXPECT_EQ(summary["bypasses"], Json::array());
    return counts(summary);
  }

  void flip_during_a_compile(Switch& one) {
    Process compile(under_cache(compile_in(checkouts_.front())));
    std::this_thread::sleep_for(std::chrono::milliseconds(random_() % 1500));
    history_ += "during a compile: ";
    flip(one);
    compile.wait();
    for (const char* output : {"/k.o", "/k.d"}) fs::remove(checkouts_.front() + output);
  }

  const Strings checkouts_ = {"one", "the/other"};
  std::vector<Switch> switches_;
  std::map<std::string, std::string> variables_;
  std::string history_;
  std::mt19937 random_{test_seed()};
};

// Every switch is flipped in each round, so no kind of change goes untested by chance.
TEST_F(PreloadNvccAtRandom, AlwaysGivesWhatAPlainRunDoes) {
  EXPECT_EQ(compare(), one_miss);
  for (int round = 0; round < test_scale(); ++round) {
    std::ranges::shuffle(switches_, random_);
    for (Switch& one : switches_) {
      flip(one);
      compare();
      if (random_() % 2 != 0) continue;
      flip(one);
      EXPECT_EQ(compare(), one_hit) << "the state is one that has been compiled: " << history_;
    }
    for (int turn = 0; turn < 3; ++turn) {
      // The first flip makes a miss likely. Whatever that stores must be right both before and after the
      // second.
      flip(switches_[random_() % switches_.size()]);
      Switch& edited = *std::ranges::find(switches_,
                                          turn == 0   ? "device.h"
                                          : turn == 1 ? "host.h"
                                                      : "first/shadowed.h",
                                          &Switch::name);
      flip_during_a_compile(edited);
      compare();
      flip(edited);
      compare();
    }
  }
}

}  // namespace
}  // namespace kcache::testing
