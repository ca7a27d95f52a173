#include "common/tools/nvrtc/source_prefix.hpp"

#include <algorithm>
#include <optional>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

constexpr size_t longest_prefix = 1 << 16;

// Returns whether the compiler might warn about a comment. It skips the text that a precompiled header
// replaces, so that warning would be lost. A block comment is passed without its closing "*/".
bool may_warn(std::string_view comment) {
  const bool looks_nested =
      comment.starts_with("/*") && (contains(comment.substr(1), "/*") || comment.substr(2).ends_with('/'));
  const bool may_have_trigraph = contains(comment, "??");
  return looks_nested || may_have_trigraph || printable(comment, "\t\r\n") != comment;
}

// Removes the comment that `text` starts with. Returns false if the comment does not end, has a continued
// line, or may cause a warning.
bool skip_comment(std::string_view& text) {
  const bool is_block = text[1] == '*';
  const size_t end = text.find(is_block ? "*/" : "\n", 2);
  if (end == std::string_view::npos) return false;
  const std::string_view comment = text.substr(0, end);
  const bool is_continued =
      contains(comment, "\\\n") || contains(comment, "\\\r") || trimmed(comment).ends_with('\\');
  if (is_continued || may_warn(comment)) return false;
  text.remove_prefix(is_block ? end + 2 : end);
  return true;
}

// Returns whether `text` starts with an escape, a character literal, a raw string or a lone carriage return.
bool starts_with_unsupported_syntax(std::string_view text) {
  const bool is_lone_return = text[0] == '\r' && !text.starts_with("\r\n");
  return text[0] == '\\' || text[0] == '\'' || text.starts_with("R\"") || is_lone_return;
}

// Removes the next line from `text` and returns it, with continued lines joined and each comment replaced by
// a blank. Returns nothing if only a real preprocessor could read the line with certainty.
std::optional<std::string> take_line(std::string_view& text) {
  std::string line;
  // Inside a string or a header's name, this is the character that ends it. It is zero elsewhere.
  char closer = 0;
  while (!text.empty() && text[0] != '\n' && line.size() < longest_prefix) {
    if (text.starts_with("\\\n") || text.starts_with("\\\r\n")) {
      // A continuation inside a token could hide the start of a comment.
      if (line.ends_with('/')) return std::nullopt;
      text.remove_prefix(text.find('\n') + 1);
    } else if (closer == 0 && (text.starts_with("/*") || text.starts_with("//"))) {
      const bool is_skipped = skip_comment(text);
      if (!is_skipped) return std::nullopt;
      line += ' ';
    } else if (starts_with_unsupported_syntax(text)) {
      return std::nullopt;
    } else {
      if (text[0] == closer) {
        closer = 0;
      } else if (closer == 0 && text[0] == '"') {
        closer = '"';
      } else if (closer == 0 && text[0] == '<' && trimmed(line).ends_with("include")) {
        closer = '>';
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
  // The prefix is this many bytes of `directives`. It grows only outside any #if, and after an #include.
  size_t length = 0;
  int depth = 0;
  bool has_new_include = false;
  // This counts the lines of the source that `directives` lacks so far.
  size_t left_out = 0;
  while (directives.size() < longest_prefix) {
    const std::string_view before = source;
    const auto line = take_line(source);
    if (!line) break;
    const bool is_code = !line->empty() && !line->starts_with('#');
    if (is_code) break;
    const auto lines = static_cast<size_t>(std::count(before.data(), source.data(), '\n'));
    left_out += lines;
    if (line->empty()) continue;
    const std::string_view rest = trimmed(std::string_view(*line).substr(1));
    const std::string_view word = rest.substr(0, rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz_"));
    if (word == "if" || word == "elif") {
      // A macro in the condition may expand to __LINE__, so blank lines are added to keep its line number.
      if (lines > 1) break;
      directives.append(left_out - 1, '\n');
      left_out = 1;
    }
    if (word == "if" || word == "ifdef" || word == "ifndef") {
      ++depth;
    } else if (word == "endif" && depth > 0) {
      --depth;
    } else if (word == "include") {
      // An include that is given by a macro may expand to __FILE__, which differs between programs.
      if (trimmed(rest.substr(word.size())).find_first_of("<\"") != 0) break;
      has_new_include = true;
    } else if (word != "define" && word != "undef" && word != "else" && word != "elif") {
      break;
    }
    directives += *line;
    directives += '\n';
    --left_out;
    if (depth == 0 && has_new_include) {
      length = directives.size();
      has_new_include = false;
    }
  }
  return directives.substr(0, length);
}

}  // namespace kcache::core
