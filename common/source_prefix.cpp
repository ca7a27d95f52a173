#include "common/source_prefix.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "common/text.hpp"

namespace kcache::core {
namespace {

constexpr size_t longest_prefix = 1 << 16;

// The compiler does not look at what a precompiled header stands for, so its warning would be lost.
bool may_warn(std::string_view comment) {
  return (comment.starts_with("/*") &&
          (contains(comment.substr(1), "/*") || comment.substr(2).ends_with('/'))) ||
         contains(comment, "??") || printable(comment, "\t\r\n") != comment;
}

// Takes the next line, with continued lines joined and each comment as a blank. Nothing if it has
// something that only a real preprocessor could read with certainty.
std::optional<std::string> take_line(std::string_view& text) {
  std::string line;
  char closer = 0;
  while (!text.empty() && text[0] != '\n' && line.size() < longest_prefix) {
    if (text.starts_with("\\\n") || text.starts_with("\\\r\n")) {
      // A continuation inside a token could hide the start of a comment.
      if (line.ends_with('/')) return std::nullopt;
      text.remove_prefix(text.find('\n') + 1);
    } else if (closer == 0 && (text.starts_with("/*") || text.starts_with("//"))) {
      const bool is_block = text[1] == '*';
      const size_t end = text.find(is_block ? "*/" : "\n", 2);
      const std::string_view comment = text.substr(0, end);
      if (end == std::string_view::npos || contains(comment, "\\\n") || contains(comment, "\\\r") ||
          trimmed(comment).ends_with('\\') || may_warn(comment))
        return std::nullopt;
      text.remove_prefix(end + (is_block ? 2 : 0));
      line += ' ';
    } else if (text[0] == '\\' || text[0] == '\'' || text.starts_with("R\"") ||
               (text[0] == '\r' && !text.starts_with("\r\n"))) {
      return std::nullopt;
    } else {
      if (text[0] == closer) {
        closer = 0;
      } else if (closer == 0 && (text[0] == '"' || (text[0] == '<' && trimmed(line).ends_with("include")))) {
        closer = text[0] == '"' ? '"' : '>';
      }
      line += text[0];
      text.remove_prefix(1);
    }
  }
  if (closer != 0 || !text.starts_with('\n')) return std::nullopt;
  text.remove_prefix(1);
  return std::string(trimmed(line));
}

}  // namespace

std::string source_prefix(std::string_view source) {
  std::string directives;
  size_t length = 0;
  int depth = 0;
  bool has_new_include = false;
  // Lines of the source that the prefix lacks so far.
  size_t left_out = 0;
  while (directives.size() < longest_prefix) {
    const std::string_view before = source;
    const auto line = take_line(source);
    if (!line || !(line->empty() || line->starts_with('#'))) break;
    const auto lines = static_cast<size_t>(std::count(before.data(), source.data(), '\n'));
    left_out += lines;
    if (line->empty()) continue;
    const std::string_view rest = trimmed(std::string_view(*line).substr(1));
    const std::string_view word = rest.substr(0, rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz_"));
    if (word == "if" || word == "elif") {
      // Any macro here may stand for __LINE__, so the line keeps its number.
      if (lines > 1) break;
      directives.append(std::exchange(left_out, 1) - 1, '\n');
    }
    if (word == "if" || word == "ifdef" || word == "ifndef") {
      ++depth;
    } else if (word == "endif" && depth > 0) {
      --depth;
    } else if (word == "include") {
      // And a macro here for __FILE__, which differs between programs.
      if (trimmed(rest.substr(word.size())).find_first_of("<\"") != 0) break;
      has_new_include = true;
    } else if (word != "define" && word != "undef" && word != "else" && word != "elif") {
      break;
    }
    directives.append(*line) += '\n';
    --left_out;
    if (depth == 0 && std::exchange(has_new_include, false)) length = directives.size();
  }
  return directives.substr(0, length);
}

}  // namespace kcache::core
