// Sources that a library writes for one compile, with a new time, folder or name.

#include "common/base/text.hpp"
#include "common/binary/elf_file.hpp"
#include "tests/client/compilers/compiler_test.hpp"

namespace kcache::testing {
namespace {

// Without an external definition, nvcc makes the module id from the file's time.
constexpr const char* only_instances = R"(
#include <value.h>
template <int value> __global__ void store(int* to) { *to = value; }
[[maybe_unused]] static void instantiate() { [[maybe_unused]] auto kernel = reinterpret_cast<void*>(&store<VALUE>); }
)";

class PreloadGenerated : public CompilerTest {
 protected:
  PreloadGenerated() { write("include/value.h", define_value(1)); }

  // Writes the source with a time of its own. Each "#" in the name becomes a digit that no other has had.
  Launch generated(std::string name, const std::string& source, const Strings& flags) {
    std::ranges::replace(name, '#', static_cast<char>('0' + ++count_ % 10));
    const std::string file = write(name, source);
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(count_));
    return nvcc(flags + Strings{"-I" + path("include"), file, "-o", path("out")},
                fs::path(name).parent_path());
  }

  // Returns a cubin's instructions and data, or PTX without the names of its files.
  std::string machine_code() const {
    const std::string output = read("out");
    const auto cubin = ElfFile::read(output);
    if (!cubin) return std::regex_replace(output, std::regex("\t\\.file.*"), "");
    std::string code;
    for (const ElfFile::Section& section : cubin->sections) {
      if (std::regex_search(std::string(section.name), std::regex(R"(^\.(text|nv\.constant|nv\.global))")))
        code.append(section.name).append(section.bytes);
    }
    EXPECT_THAT(code, HasSubstr(".text"));
    return code;
  }

  void expect_plain_code(const Launch& launch, const char* expected) const {
    ASSERT_EQ(run(launch).status, 0);
    const std::string plain = machine_code();
    fs::remove("out");
    EXPECT_EQ(counts_of(launch), expected) << ::testing::PrintToString(launch.command);
    EXPECT_TRUE(machine_code() == plain);
  }

  int count_ = 0;
};

TEST_F(PreloadGenerated, HitWhateverTheirTimeTemporaryFolderOrName) {
  // These are the ways of DeepGEMM, TileLang, tinygrad, CuPy, and a build that checks out again.
  const std::pair<std::string, Strings> cases[] = {
      {"tmp/123-0123abcd-4567abcd-89abcde#/kernel.cu", {"-cubin", "-lineinfo", "-O2"}},
      {"tmp/tmpabcdefg#/tvm_kernels.cu", {"-cubin", "-lineinfo"}},
      {"tmp/tmpabcdefg#.cu", {"-ptx"}},
      {"tmp/tmpabcdefg#.cu", {"-ptx", "-lineinfo"}},
      {"tmp/tmpabcdefg#/" + std::string(40, '#') + ".cu", {"-cubin"}},
      {"checkout/kernel.cu", {"-cubin", "-lineinfo"}},
  };
  for (const auto& [name, flags] : cases) {
    EXPECT_EQ(counts_of(generated(name, only_instances, flags)), one_miss) << name;
    expect_plain_code(generated(name, only_instances, flags), one_hit);
  }
  write("include/value.h", define_value(2));
  expect_plain_code(generated(cases[0].first, only_instances, cases[0].second), one_miss);
}

TEST_F(PreloadGenerated, HaveTheirOwnPathsInTheirCode) {
  const std::pair<const char*, const char*> cases[] = {
      {"tmp/tmpabcdefg#/k.cu", "assert(*to)"},
      {"tmp/tmpabcdefg#.cu", "*to = __FILE__[sizeof __FILE__ - 5]"},
      {"tmp/tmpabcdefg#.cu", "*to = __FILE_NAME__[10]"},
  };
  for (const auto& [name, statement] : cases) {
    const std::string source =
        "#include <assert.h>\n__global__ void k(int* to) { " + std::string(statement) + "; }";
    EXPECT_EQ(counts_of(generated(name, source, {"-cubin", "-lineinfo"})), one_miss);
    expect_plain_code(generated(name, source, {"-cubin", "-lineinfo"}), one_miss);
  }
}

TEST_F(PreloadGenerated, ThatStayAreNamedInLineInformation) {
  for (const std::string checkout : {"tmp/one", "tmp/two"}) {
    write(checkout + "/k.cu", value_kernel(define_value(1)));
    EXPECT_EQ(counts(compare_with_plain(nvcc({"-ptx", "-lineinfo", "k.cu"}, checkout), {"k.ptx"})), one_miss);
  }
}

TEST_F(PreloadGenerated, OfACmakeBuildWithLineInformationHitInANewCheckout) {
  const auto check_out = [&](int value) {
    const auto time = fs::file_time_type::clock::now() - std::chrono::hours(++count_);
    fs::remove(path("checkout/build/CMakeFiles/k.dir/k.cu.o"));
    for (const std::string& file : {write("checkout/k.cu", value_kernel("#include \"value.h\"")),
                                    write("checkout/value.h", define_value(value))})
      fs::last_write_time(file, time);
  };
  check_out(1);
  write("checkout/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.22)\nproject(k CUDA)\nadd_library(k OBJECT k.cu)\n"
        "target_compile_options(k PRIVATE -lineinfo --no-compress)\n");
  const Finished configured =
      run(program({KCACHE_CMAKE, "-GNinja", "-Bbuild", "-DCMAKE_CUDA_COMPILER=" + nvcc_path(),
                   "-DCMAKE_CUDA_ARCHITECTURES=90", "-DCMAKE_CUDA_FLAGS=-L" + nvcc_toolkit() + "/lib"},
                  "checkout"));
  ASSERT_EQ(configured.status, 0) << configured.err;
  const Launch ninja = program({on_path("ninja"), "-Cbuild"}, "checkout");
  EXPECT_EQ(counts_of(ninja), one_miss);
  check_out(1);
  EXPECT_EQ(counts_of(ninja), one_hit);
  EXPECT_THAT(read("checkout/build/CMakeFiles/k.dir/k.cu.o"), HasSubstr(".debug_line"));
  EXPECT_THAT(run(ninja).out, HasSubstr("no work to do"));
  check_out(2);
  EXPECT_EQ(counts_of(ninja), one_miss);
}

TEST_F(PreloadGenerated, GiveObjectsThatLinkTogether) {
  const std::string start =
      "extern int started;\nstatic void (*volatile kernel)() = count;\n"
      "static int start = started += kernel != nullptr;\n";
  write("main.cpp", "int started = 0;\nint main() { return started; }\n");
  Strings objects;
  for (const std::string kernel :
       {"namespace { __global__ void count() {} }\n", "static __global__ void count() {}\n"}) {
    for (int turn = 0; turn < 2; ++turn) {
      counts_of(generated("tmp/tmpabcdefg#/k.cu", kernel + start, {"-c", "-lineinfo"}));
      fs::rename("out", objects.emplace_back(std::to_string(objects.size()) + ".o"));
    }
  }
  const Finished linked = run(program(Strings{on_path("g++"), "main.cpp"} + objects +
                                      Strings{nvcc_toolkit() + "/lib/libcudart_static.a"}));
  ASSERT_EQ(linked.status, 0) << linked.err;
  EXPECT_EQ(run(program({path("a.out")})).status, 4);
}

TEST_F(PreloadGenerated, GiveOneSharedLibraryUnlessItShowsItsModuleId) {
  const Strings flags = {"-shared", "-lineinfo", "-Xcompiler", "-fPIC", "-L" + nvcc_toolkit() + "/lib"};
  const std::string source = value_kernel(define_value(1));
  EXPECT_EQ(counts_of(generated("tmp/tmpabcdefg#.cu", source, flags)), one_miss);
  EXPECT_EQ(counts_of(generated("tmp/tmpabcdefg#.cu", source, flags)), one_hit);
  const std::string unnamed = "namespace { __global__ void idle() {} }\nvoid start() { idle<<<1, 1>>>(); }\n";
  counts_of(generated("tmp/tmpabcdefg#.cu", unnamed, flags));
  const bool shows_id = contains(run(program({on_path("nm"), "-D", "out"})).out, "_GLOBAL__N_");
  EXPECT_EQ(counts_of(generated("tmp/tmpabcdefg#.cu", unnamed, flags)), shows_id ? one_miss : one_hit);
}

}  // namespace
}  // namespace kcache::testing
