#include "common/files/include_lines.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

constexpr size_t longest_include = 256;

void skip_blanks(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
}

}  // namespace

std::vector<IncludeLine> include_lines(std::string_view text, size_t max_lines) {
  using namespace std::string_view_literals;
  constexpr std::string_view directive = "include";
  std::vector<IncludeLine> lines;
  for (size_t at = text.find('#'); at != std::string_view::npos && lines.size() < max_lines;
       at = text.find('#')) {
    text.remove_prefix(at + 1);
    skip_blanks(text);
    if (!text.starts_with(directive)) continue;
    text.remove_prefix(directive.size());
    skip_blanks(text);
    const bool quoted = text.starts_with('"');
    if (!quoted && !text.starts_with('<')) continue;
    const size_t end = text.substr(0, longest_include).find_first_of("\">\n\0"sv, 1);
    const char closer = quoted ? '"' : '>';
    if (end != std::string_view::npos && end > 1 && text[end] == closer) {
      lines.push_back({text.substr(1, end - 1), quoted});
    }
  }
  return lines;
}

bool reads_file_name(std::string_view text) {
  return contains(text, "__builtin_FILE_NAME");
}

}  // namespace kcache::core
