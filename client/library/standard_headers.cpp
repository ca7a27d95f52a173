#include "client/library/standard_headers.hpp"

namespace kcache::core {
namespace {

// Older releases of libcu++ lack some of these, and then the compiler names the missing file.
constexpr const char* cpp_headers[] = {
    "array",       "atomic",   "bit",         "bitset",           "cassert",  "cfloat",  "chrono",
    "climits",     "cmath",    "complex",     "concepts",         "cstddef",  "cstdint", "cstdlib",
    "cstring",     "expected", "functional",  "initializer_list", "iterator", "limits",  "mdspan",
    "memory",      "numbers",  "numeric",     "optional",         "ranges",   "ratio",   "span",
    "string_view", "tuple",    "type_traits", "utility",          "variant"};

constexpr const char* into_std =
    "#include <cuda/std/cstddef>\nnamespace std { using namespace ::cuda::std; }\n";
// libcu++ had its algorithms under a private name before it offered the header.
constexpr const char* algorithms =
    "#if __has_include(<cuda/std/algorithm>)\n#include <cuda/std/algorithm>\n#else\n#include "
    "<cuda/std/__algorithm_>\n#endif\n";

struct CHeader {
  const char* name;
  const char* text;
};
// NVRTC itself declares size_t, and the functions of these headers that device code can call.
constexpr CHeader c_headers[] = {{"assert.h", ""},
                                 {"math.h", ""},
                                 {"stddef.h", ""},
                                 {"stdio.h", ""},
                                 {"stdlib.h", ""},
                                 {"string.h", ""},
                                 {"cstdio", "namespace std { using ::printf; }\n"},
                                 {"float.h", "#include <cuda/std/cfloat>\n"},
                                 {"limits.h", "#include <cuda/std/climits>\n"},
                                 {"stdint.h", "#include <cuda/std/cstdint>\n"}};

std::vector<Header> standard_headers() {
  std::vector<Header> headers{{"algorithm", std::string(algorithms) + into_std}};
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
