#pragma once

#include <random>

#include "tests/support/test_bed.hpp"

namespace kcache::testing {

// Makes requests whose sources are full of what a pause in the middle could upset. They include "disk.h" and
// "memory.h", and some of them fail.
class SourceGenerator {
 public:
  explicit SourceGenerator(unsigned seed) : random_(seed) {}

  static constexpr const char* disk_header =
      "#pragma once\n#warning on disk\nconstexpr int from_disk = __LINE__;\n";

  size_t pick(size_t count) { return random_() % count; }

  Request next() {
    // Not every release of NVRTC has __COUNTER__.
    std::string text =
        "#ifdef __COUNTER__\n#define COUNT __COUNTER__\n#else\n#define COUNT __LINE__\n#endif\n"
        "#define ADD(a, b) ((a) + (b))\n";
    std::string sum = "0";
    for (size_t left = 3 + pick(12); left > 0; --left) {
      const std::string name = "f" + std::to_string(++names_);
      text += replaced(one_of(fragments_), "@", name) + "\n";
      sum += " + " + name + "(*x)";
    }
    if (pick(6) == 0) text += one_of(faults_) + "\n";
    text += "template <class T> __global__ void k(T* x) { *x = " + sum + "; }\n";
    text += "extern \"C\" __global__ void plain(int* x) { *x = " + sum + " + __LINE__; }" + one_of(endings_);
    if (pick(6) == 0) text = replaced(text, "\n", "\r\n");
    if (pick(8) == 0) text.insert(0, "\xEF\xBB\xBF");

    Request request = request_for(one_of(program_names_), text, Strings{"-I."} + one_of(options_));
    request.name_expressions = one_of(expressions_);
    nvrtc_input(request).header_sets = {HeaderSet::of({{"memory.h", "#define FROM_MEMORY COUNT\n"}})};
    return request;
  }

 private:
  template <typename T>
  const T& one_of(const std::vector<T>& all) {
    return all[pick(all.size())];
  }

  static std::string replaced(std::string text, const std::string& old, const std::string& now) {
    for (size_t at = text.find(old); at != std::string::npos; at = text.find(old, at + now.size()))
      text.replace(at, old.size(), now);
    return text;
  }

  std::mt19937 random_;
  int names_ = 0;
  // Each defines the function `int @(int)`.
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): some are longer than a line.
  const Strings fragments_{
      "__device__ int @(int x) {\n  return x * __LINE__ +\n    COUNT;\n}",
      "/* A comment\n   over /* lines. */ __device__ int @(int x) { return x; } // And one \\\n more.",
      "__device__ int @(int x) { return R\"x(raw\n#error no\n\"text)x\"[x]; }",
      "__device__ int @(int x) { return ADD(x,\n\n  __LINE__\n); }",
      "#if 0\nnot ' code\n#elif __LINE__ > 12\n#define @(x) 1\n#else\n#define @(x) 2\n#endif",
      "#define @(x) \\\n  ((x) + \\\n  COUNT)",
      "__device__ int @(int x) { int unused; return x; }",
      "static __device__ int @_never(int x) { return x; }\n#define @(x) 3",
      "#include \"disk.h\"\n#define @(x) from_disk",
      "#include <memory.h>\n__device__ int @(int x) { return x + FROM_MEMORY; }",
      "#if __has_include(\"absent/@.h\")\n#error no\n#endif\n#define @(x) 4",
      "__device__ int @(int x) { return __FILE__[x] + __BASE_FILE__[x]; }",
      "constexpr int @_first = __FILE__[0];\n#define @(x) @_first",
      "#line 700\n__device__ int @(int x) { return __LINE__; }",
      "#pragma nv_diag_suppress 177\n__device__ int @(int x) { int quiet; return 5; }\n#pragma "
      "nv_diag_default 177",
      "namespace { __device__ int @_count; }\n__device__ int @(int x) { return @_count += x; }",
      "template <class T> __device__ int @_in(T) { return 1; }\n__device__ int @(int x) { return @_in(x); }\n"
      "__device__ int @_in(int) { return 2; }",
      "__device__ int @(int x) {\n#pragma unroll\n  for (int i = 0; i < 4; ++i)\n    x += [=] { return i * "
      "x; }();\n"
      "  return x;\n}",
      "// Gr\xC3\xBC\xC3\x9F"
      "e\n__device__ int @(int x) { return \"\xC3\xA9\xE2\x82\xAC\"[x]; }"};
  // NOLINTEND(bugprone-suspicious-missing-comma)
  const Strings faults_{"nonsense here", "#include \"missing.h\"", "#error stop", "/* never closed", "#if 1"};
  const Strings endings_{"\n", "", "\n\n\n", " // The end.", "\n\\\n"};
  const Strings program_names_{"k.cu", "default_program", "a rather long name, with <signs>.cu",
                               "sub/dir.cu"};
  const std::vector<Strings> expressions_{
      {}, {}, {"k<int>"}, {"k<short>", "&k<char>", "k<short>"}, {"k<wrong>"}};
  const std::vector<Strings> options_{{},
                                      {"-lineinfo"},
                                      {"-G"},
                                      {"-rdc=true"},
                                      {"-dlto", "-rdc=true"},
                                      {"-dlto", "-rdc=true", "-lineinfo"},
                                      {"-Xptxas=-v", "--use_fast_math"},
                                      {"--pre-include=disk.h", "-std=c++20"},
                                      {"-default-device", "-DEXTRA=1", "-w"}};
};

}  // namespace kcache::testing
