#include "common/request/kernel_symbols.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "common/base/text.hpp"
#include "common/request/file_set.hpp"

namespace kcache::core {
namespace {

bool is_in_ptx_name(char letter) {
  return is_letter_or_digit(letter) || letter == '_' || letter == '$' || letter == '%';
}

// Removes the text up to and including the closing mark, or all of it if the mark is missing.
void skip_enclosed(std::string_view& text, std::string_view opening, std::string_view closing) {
  const size_t at = text.find(closing, opening.size());
  text.remove_prefix(at == std::string_view::npos ? text.size() : at + closing.size());
}

// Returns the PTX with a space in place of each comment, string and division sign. In a string of PTX, a
// backslash has no special meaning.
std::string without_comments_and_strings(const std::string& ptx) {
  std::string code;
  code.reserve(ptx.size());
  std::string_view rest = ptx.c_str();
  while (true) {
    // This runs for hits, and strcspn() is many times faster than find_first_of().
    const size_t length = strcspn(rest.data(), "/\"");
    code += rest.substr(0, length);
    rest.remove_prefix(length);
    if (rest.empty()) return code;
    code += ' ';
    if (rest.starts_with("//")) {
      skip_enclosed(rest, "//", "\n");
    } else if (rest.starts_with("/*")) {
      skip_enclosed(rest, "/*", "*/");
    } else if (rest.starts_with('"')) {
      skip_enclosed(rest, "\"", "\"");
    } else {
      rest.remove_prefix(1);
    }
  }
}

std::vector<std::string> symbols_in_ptx(const std::string& ptx) {
  constexpr std::string_view directive = ".entry";
  const std::string code = without_comments_and_strings(ptx);
  std::vector<std::string> symbols;
  // A kernel may be declared before it is defined.
  std::unordered_set<std::string_view> seen;
  std::string_view rest = code;
  while (true) {
    const size_t at = position_of(rest, directive);
    if (at == std::string_view::npos) return symbols;
    const bool is_extern = trimmed(rest.substr(0, at)).ends_with(".extern");
    rest.remove_prefix(at + directive.size());
    const bool is_longer_word = !rest.empty() && is_in_ptx_name(rest.front());
    if (is_extern || is_longer_word) continue;
    rest = trimmed(rest);
    const std::string_view name(rest.begin(), std::find_if_not(rest.begin(), rest.end(), is_in_ptx_name));
    if (!name.empty() && seen.insert(name).second) symbols.emplace_back(name);
  }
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
