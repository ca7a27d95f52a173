// Changes what a compiler depends on at random, and compares every run with a plain one. $KCACHE_TEST_SEED
// chooses other changes, and $KCACHE_TEST_SCALE makes more of them.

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

class AtRandom : public CompilerTest {
 protected:
  explicit AtRandom(Strings checkouts) : checkouts_(std::move(checkouts)) {}

  // The command writes k.o and k.d.
  virtual Launch compile_in(const std::string& checkout) const = 0;

  // Each switch is off at first, and changes one thing that the output depends on.
  struct Switch {
    std::string name;
    std::function<void(bool)> set;
    bool is_on = false;
  };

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

  void flip(Switch& one) {
    one.is_on = !one.is_on;
    one.set(one.is_on);
    history_ += one.name + (one.is_on ? " on; " : " off; ");
  }

  std::string compare() {
    SCOPED_TRACE(history_);
    const Json summary =
        compare_with_plain(compile_in(checkouts_[random_() % checkouts_.size()]), {"k.o", "k.d"});
    EXPECT_EQ(summary["bypasses"], Json::array());
    return counts(summary);
  }

  // Every switch is flipped, so no kind of change goes untested by chance.
  void flip_each_and_compare() {
    std::ranges::shuffle(switches_, random_);
    for (Switch& one : switches_) {
      flip(one);
      compare();
      if (random_() % 2 != 0) continue;
      flip(one);
      EXPECT_EQ(compare(), one_hit) << "the state is one that has been compiled: " << history_;
    }
  }

  const Strings checkouts_;
  std::vector<Switch> switches_;
  std::map<std::string, std::string> variables_;
  std::string history_;
  std::mt19937 random_{test_seed()};
};

class PreloadNvccAtRandom : public AtRandom {
 protected:
  PreloadNvccAtRandom() : AtRandom({"one", "the/other"}) {
    write_in_checkouts("k.cu", changing_source);
    write_in_checkouts("second/shadowed.h", "#define SHADOWED 0\n");
    write("on-cpath/optional.h", "#define OPTIONAL 2\n");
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

  void make_host_compiler(const std::string& name, int value) const {
    const std::string macro = "-DMACRO=\"-DHOST_COMPILER=" + std::to_string(value) + "\"";
    make_program(name, R"(
      int main(int count, char** given) {
        char* all[1000] = {"/usr/bin/g++", MACRO};
        for (int at = 1; at < count; ++at) all[at + 1] = given[at];
        return execv(all[0], all);
      })",
                 {macro});
  }

  Launch compile_in(const std::string& checkout) const override {
    const std::string top = path(checkout);
    Launch compile = nvcc({"-c", "-MD", "-I" + top + "/first", "-I" + top + "/second", "--options-file",
                           "options", top + "/k.cu"},
                          checkout);
    compile.environment["PATH"] = path("early") + ":/usr/bin:/bin";
    compile.environment.insert(variables_.begin(), variables_.end());
    return compile;
  }

  void flip_during_a_compile(Switch& one) {
    Process compile(under_cache(compile_in(checkouts_.front())));
    std::this_thread::sleep_for(std::chrono::milliseconds(random_() % 1500));
    history_ += "during a compile: ";
    flip(one);
    compile.wait();
    for (const char* output : {"/k.o", "/k.d"}) fs::remove(checkouts_.front() + output);
  }

  enum class Trouble { full_output_disk, full_temporary_disk, competing_writer };

  // The run may fail, or leave wrong files, as a plain one may. Nothing of that must reach a later run.
  void compile_in_trouble(const Launch& launch, const Strings& outputs, Trouble trouble) {
    std::optional<FullDisk> disk;
    std::optional<CompetingWriter> writer;
    // The largest sizes are enough for the run, and the others cut off one file or another.
    const size_t pages = trouble == Trouble::full_output_disk ? random_() % 6 : 300 + random_() % 1200;
    switch (trouble) {
      case Trouble::full_output_disk: disk.emplace(path("outputs"), pages * 4096); break;
      case Trouble::full_temporary_disk: disk.emplace(path("temporary"), pages * 4096); break;
      case Trouble::competing_writer: writer.emplace(outputs); break;
    }
    history_ +=
        "trouble " + std::to_string(static_cast<int>(trouble)) + " with " + std::to_string(pages) + "; ";
    run(under_cache(launch));
    for (const std::string& output : outputs) fs::remove(output);
  }
};

TEST_F(PreloadNvccAtRandom, AlwaysGivesWhatAPlainRunDoes) {
  EXPECT_EQ(compare(), one_miss);
  for (int round = 0; round < test_scale(); ++round) {
    flip_each_and_compare();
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

TEST_F(PreloadNvccAtRandom, GivesWhatAPlainRunDoesAfterFullDisksAndCompetingWriters) {
  SKIP_UNLESS_MOUNTS();
  for (const char* folder : {"outputs", "temporary"}) fs::create_directory(folder);
  const Strings outputs = {path("outputs/k"), path("outputs/k.d")};
  Strings modes = {"-c", "-cubin", "-fatbin", "-ptx"};
  for (int round = 0; round < test_scale(); ++round) {
    std::ranges::shuffle(modes, random_);
    size_t turn = 0;
    for (const Trouble trouble :
         {Trouble::full_output_disk, Trouble::full_temporary_disk, Trouble::competing_writer}) {
      // The new value makes a miss. The array makes the cubin larger than the files before it.
      const std::string& mode = modes[turn++];
      history_ += mode + ": ";
      write_in_checkouts("device.h", "#define DEVICE " + std::to_string(random_() % 100'000) +
                                         "\n__device__ char large[" + (mode == "-c" ? "9" : "3 << 20") +
                                         "] = {1};\n");
      Launch compile = compile_in(checkouts_.front());
      *std::ranges::find(compile.command, "-c") = mode;
      compile.command = compile.command + Strings{"-o", outputs[0], "-MF", outputs[1]};
      compile.environment["TMPDIR"] = path("temporary");
      compile_in_trouble(compile, outputs, trouble);
      SCOPED_TRACE(history_);
      EXPECT_EQ(compare_with_plain(compile, outputs)["bypasses"], Json::array());
    }
  }
}

// The compilers break the lines of a dependency file by their length, so the checkouts' names have the same.
class PreloadGccAtRandom : public AtRandom, public ::testing::WithParamInterface<const char*> {
 protected:
  PreloadGccAtRandom() : AtRandom({"one", "two"}) {
    write_in_checkouts("k.cpp", R"(
      #include "host.h"
      #include "noisy.h"
      #include <shadowed.h>
      #if __has_include(<optional.h>)
      #include <optional.h>
      #endif
      #define TEXT(x) #x
      #define VALUE_OF(x) TEXT(x)
      const char* all = VALUE_OF(HOST SHADOWED OPTIONAL OPTION __AVX__ __OPTIMIZE__);)");
    write_in_checkouts("second/shadowed.h", "#define SHADOWED 0\n");
    write("on-cpath/optional.h", "#define OPTIONAL 2\n");
    add_file("host.h", "#define HOST 0\n", "#define HOST 1\n");
    add_file("noisy.h", "\n", "#warning careful\n");
    add_file("first/shadowed.h", "", "#define SHADOWED 1\n");
    add_file("second/optional.h", "", "#define OPTIONAL 1\n");
    add_file("options", "-DOPTION=0\n", "-DOPTION=1 -O2\n");
    add_file("processor", "\n", "-march=native\n");
    add_variable("CPATH", path("on-cpath"));
    add_variable("CPLUS_INCLUDE_PATH", path("on-cpath"));
    add_variable("LC_ALL", "C.UTF-8");
    for (const Switch& each : switches_) each.set(false);
  }

  Launch compile_in(const std::string& checkout) const override {
    const std::string top = path(checkout);
    Launch compile = program({on_path(GetParam()), "-c", "-MD", "-I" + top + "/first", "-isystem",
                              top + "/second", "@options", "@processor", top + "/k.cpp"},
                             checkout);
    compile.environment.insert(variables_.begin(), variables_.end());
    return compile;
  }
};

TEST_P(PreloadGccAtRandom, AlwaysGivesWhatAPlainRunDoes) {
  EXPECT_EQ(compare(), one_miss);
  for (int round = 0; round < 2 * test_scale(); ++round) flip_each_and_compare();
}

INSTANTIATE_TEST_SUITE_P(Both, PreloadGccAtRandom, ::testing::Values("g++", "clang++"),
                         [](const auto& one) { return one.index == 0 ? "gcc" : "clang"; });

}  // namespace
}  // namespace kcache::testing
