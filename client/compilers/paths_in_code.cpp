#include "client/compilers/paths_in_code.hpp"

#include <algorithm>

#include "client/compilers/flags.hpp"
#include "common/base/text.hpp"

namespace kcache::core {
namespace {

// In the C library's assert(), the path is followed by the line's number and the function's name.
bool is_rest_of_assertion(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of("\", 0123456789"), text.size()));
  return text.starts_with("__extension__ __PRETTY_FUNCTION__))");
}

}  // namespace

// PTX spells a string as the numbers of its bytes, as in "{47, 115, 114, 99, 0}".
std::string strings_in_ptx(std::string_view ptx) {
  std::string strings;
  for (size_t at = ptx.find("] = {"); at != std::string_view::npos; at = ptx.find("] = {", at + 1)) {
    for (const std::string& number : pieces_of(ptx.substr(at, ptx.find('}', at) - at), "]={, "))
      strings += static_cast<char>(std::strtol(number.c_str(), nullptr, 10));
    strings += '\0';
  }
  return strings;
}

std::string paths_in_preprocessed(std::string_view source) {
  // These two builtins take their path from the line markers, which name every file that was read.
  const bool markers_count =
      contains(source, "__builtin_FILE") || contains(source, "__builtin_source_location");
  std::string paths;
  for (size_t quote = source.find("\"/"); quote != std::string_view::npos;
       quote = source.find("\"/", quote + 1)) {
    const size_t end = std::min(source.find('"', quote + 1), source.size());
    const bool is_line_marker = source[source.rfind('\n', quote) + 1] == '#';
    if (is_line_marker ? markers_count : !is_rest_of_assertion(source.substr(end)))
      paths += source.substr(quote, end - quote);
  }
  return paths;
}

}  // namespace kcache::core
