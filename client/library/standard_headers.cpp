#include "client/library/standard_headers.hpp"

namespace kcache::core {
namespace {

// Older releases of libcu++ lack some of these, and then the compiler names the missing file.
constexpr const char* cpp_headers[] = {
    "array",       "atomic",           "bit",      "bitset",  "cassert", "chrono",      "climits",
    "complex",     "concepts",         "cstddef",  "cstdint", "cstdlib", "cstring",     "expected",
    "functional",  "initializer_list", "iterator", "limits",  "mdspan",  "memory",      "numbers",
    "numeric",     "optional",         "ranges",   "ratio",   "span",    "string_view", "tuple",
    "type_traits", "utility",          "variant"};

constexpr const char* into_std =
    "#include <cuda/std/cstddef>\nnamespace std { using namespace ::cuda::std; }\n";
// libcu++ had its algorithms under a private name before it offered the header.
constexpr const char* algorithms =
    "#if __has_include(<cuda/std/algorithm>)\n#include <cuda/std/algorithm>\n#else\n#include "
    "<cuda/std/__algorithm_>\n#endif\n";

// Under NVRTC, libcu++ defines neither the macros of <cfloat> nor the constants of <math.h>.
constexpr const char* float_macros = R"(#ifndef FLT_MAX
#define FLT_RADIX 2
#define FLT_MANT_DIG 24
#define FLT_DIG 6
#define FLT_MIN_EXP (-125)
#define FLT_MAX_EXP 128
#define FLT_MIN_10_EXP (-37)
#define FLT_MAX_10_EXP 38
#define FLT_EPSILON 1.192092896e-07F
#define FLT_MIN 1.175494351e-38F
#define FLT_MAX 3.402823466e+38F
#define DBL_MANT_DIG 53
#define DBL_DIG 15
#define DBL_MIN_EXP (-1021)
#define DBL_MAX_EXP 1024
#define DBL_MIN_10_EXP (-307)
#define DBL_MAX_10_EXP 308
#define DBL_EPSILON 2.2204460492503131e-16
#define DBL_MIN 2.2250738585072014e-308
#define DBL_MAX 1.7976931348623157e+308
#endif
)";
constexpr const char* math_functions = R"(#include <cuda/std/cmath>
#ifndef M_PI
#define M_E 2.7182818284590452
#define M_LOG2E 1.4426950408889634
#define M_LOG10E 0.43429448190325183
#define M_LN2 0.69314718055994531
#define M_LN10 2.3025850929940457
#define M_PI 3.1415926535897932
#define M_PI_2 1.5707963267948966
#define M_PI_4 0.78539816339744831
#define M_1_PI 0.31830988618379067
#define M_2_PI 0.63661977236758134
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730950
#define M_SQRT1_2 0.70710678118654752
#endif
)";

struct CHeader {
  const char* name;
  const char* text;
};
// NVRTC itself declares size_t, and the functions of these headers that device code can call.
constexpr CHeader c_headers[] = {{"assert.h", ""},
                                 {"math.h", math_functions},
                                 {"stddef.h", ""},
                                 {"stdio.h", ""},
                                 {"stdlib.h", ""},
                                 {"string.h", ""},
                                 {"cstdio", "namespace std { using ::printf; }\n"},
                                 {"cfloat", float_macros},
                                 {"float.h", float_macros},
                                 {"limits.h", "#include <cuda/std/climits>\n"},
                                 {"stdint.h", "#include <cuda/std/cstdint>\n"}};

std::vector<Header> standard_headers() {
  std::vector<Header> headers{{"algorithm", std::string(algorithms) + into_std},
                              {"cmath", std::string(math_functions) + into_std}};
  for (const std::string name : cpp_headers)
    headers.push_back({name, "#include <cuda/std/" + name + ">\n" + into_std});
  for (const CHeader& header : c_headers) headers.push_back({header.name, header.text});
  return headers;
}

}  // namespace

void add_standard_headers(NvrtcInput& input) {
  // The set is never freed, because programs make calls while they exit.
  static const auto& all = *new std::shared_ptr(HeaderSet::of(standard_headers()));
  std::vector<Header> kept;
  if (!input.header_sets.empty()) kept = all->headers;
  for (const auto& set : input.header_sets) {
    for (const Header& own : set->headers)
      std::erase_if(kept, [&](const Header& header) { return header.name == own.name; });
  }
  const bool keeps_all = input.header_sets.empty() || kept.size() == all->headers.size();
  input.header_sets.push_back(keeps_all ? all : HeaderSet::of(std::move(kept)));
}

}  // namespace kcache::core
