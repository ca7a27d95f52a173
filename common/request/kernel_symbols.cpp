#include "common/request/kernel_symbols.hpp"

#include <algorithm>
#include <unordered_set>

#include "common/request/file_set.hpp"

namespace kcache::core {
namespace {

bool is_in_ptx_name(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9') || letter == '_' || letter == '$' || letter == '%';
}

// Removes the text up to and including the closing mark, or all of it if the mark is missing.
void skip_enclosed(std::string_view& text, std::string_view opening, std::string_view closing) {
  const size_t at = text.find(closing, opening.size());
  text.remove_prefix(at == std::string_view::npos ? text.size() : at + closing.size());
}

// Removes the next directive, name or number from the PTX and returns it. The result is empty at the end.
// Comments and strings are skipped. In a string of PTX, a backslash has no special meaning.
std::string_view take_word(std::string_view& ptx) {
  while (!ptx.empty()) {
    if (ptx.front() == '.' || is_in_ptx_name(ptx.front())) {
      const std::string_view word(ptx.begin(), std::find_if_not(ptx.begin() + 1, ptx.end(), is_in_ptx_name));
      ptx.remove_prefix(word.size());
      return word;
    }
    if (ptx.starts_with("//")) {
      skip_enclosed(ptx, "//", "\n");
    } else if (ptx.starts_with("/*")) {
      skip_enclosed(ptx, "/*", "*/");
    } else if (ptx.starts_with('"')) {
      skip_enclosed(ptx, "\"", "\"");
    } else {
      ptx.remove_prefix(1);
    }
  }
  return {};
}

std::vector<std::string> symbols_in_ptx(std::string_view ptx) {
  std::vector<std::string> symbols;
  // A kernel may be declared before it is defined.
  std::unordered_set<std::string_view> seen;
  std::string_view previous;
  for (std::string_view word = take_word(ptx); !word.empty(); word = take_word(ptx)) {
    if (word == ".entry" && previous != ".extern") {
      const std::string_view name = take_word(ptx);
      if (!name.empty() && seen.insert(name).second) symbols.emplace_back(name);
    }
    previous = word;
  }
  return symbols;
}

}  // namespace

std::vector<std::string> kernel_symbols(const CompileOutput& output) {
  std::optional<CubinFigures> cubin = read_cubin(output.cubin);
  if (const auto files = read_file_set(output.files); files && !cubin) {
    if (auto found = first_cubin(*files)) cubin = std::move(found->figures);
  }
  if (!cubin) return symbols_in_ptx(output.ptx);
  std::vector<std::string> symbols;
  for (KernelFigures& kernel : cubin->kernels) symbols.push_back(std::move(kernel.name));
  return symbols;
}

std::vector<std::string> symbols_to_show(const CompileOutput& output) {
  const bool has_readable_code = !output.cubin.empty() || !output.ptx.empty() || !output.files.empty();
  return has_readable_code ? kernel_symbols(output) : output.lowered_names;
}

}  // namespace kcache::core
