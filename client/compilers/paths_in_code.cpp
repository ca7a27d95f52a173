#include "client/compilers/paths_in_code.hpp"

#include <algorithm>
#include <optional>

#include "client/compilers/commands/flags.hpp"
#include "common/base/text.hpp"

namespace kcache::core {
namespace {

// In the C library's assert(), the path is followed by the line's number and the function's name.
bool is_rest_of_assertion(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of("\", 0123456789"), text.size()));
  return text.starts_with("__extension__ __PRETTY_FUNCTION__))");
}

// Returns whether an expression that follows the text may be a default argument or a member's initialiser.
// Those are evaluated where they are used, which could be in any file.
bool may_be_default(std::string_view before) {
  while (!before.empty() &&
         (is_letter_or_digit(before.back()) || before.back() == '_' || before.back() == ':'))
    before.remove_suffix(1);
  if (before.ends_with('{')) return true;
  for (size_t at = 0; (at = before.find_last_of(";={")) != std::string_view::npos && before[at] != ';';) {
    const char mark = before[at];
    before = before.substr(0, at);
    if (mark == '{' && trimmed(last_bytes(before, 80)).ends_with(')')) return false;
    if (mark == '{') continue;
    if (before.empty() || !contains("=!<>", last_bytes(before, 1))) return true;
    before.remove_suffix(1);
  }
  return false;
}

// Returns the line marker that holds at the end of the text.
std::string_view last_line_marker(std::string_view before) {
  for (size_t at = before.size(); at != 0 && (at = before.rfind('#', at - 1)) != std::string_view::npos;) {
    const std::string_view line = before.substr(at, before.find('\n', at) - at);
    if ((at == 0 || before[at - 1] == '\n') && line.starts_with("# ") && contains(line, "\"")) return line;
  }
  return {};
}

std::vector<std::string_view> texts_before(std::string_view source, std::string_view word) {
  std::vector<std::string_view> texts;
  for (size_t at = 0, next = 0; (next = position_of(source.substr(at), word)) != std::string_view::npos;
       at += next + word.size())
    texts.push_back(source.substr(0, at + next));
  return texts;
}

// Two builtins give the path of the file in which they are evaluated. Libraries wrap them in a function named
// current(), as the standard does, and PyTorch's headers always define one. Returns the line markers of the
// files that use either, or nothing if that could be any file.
std::optional<std::string> files_that_ask_their_path(std::string_view source) {
  std::string markers;
  bool is_wrapped = false;
  for (const char* builtin : {"__builtin_FILE", "__builtin_source_location"}) {
    for (const std::string_view before : texts_before(source, builtin)) {
      if (before.ends_with("decltype(")) continue;
      if (!may_be_default(before)) {
        markers += last_line_marker(before);
      } else if (contains(before.substr(before.find_last_of(";{}") + 1), " current(")) {
        is_wrapped = true;
      } else {
        return std::nullopt;
      }
    }
  }
  if (!is_wrapped) return markers;
  for (const std::string_view before : texts_before(source, "current")) {
    const std::string_view after = source.substr(before.size() + std::string_view("current").size(), 80);
    const bool is_part_of_word =
        !before.empty() && (is_letter_or_digit(before.back()) || before.back() == '_');
    if (is_part_of_word || !trimmed(after).starts_with('(')) continue;
    if (before.ends_with("::") && may_be_default(before)) return std::nullopt;
    markers += last_line_marker(before);
  }
  return markers;
}

// Clang calls a lambda or an unnamed type by its place, and __PRETTY_FUNCTION__ may have one from any file.
// The C library's assert() keeps that text whole. Only Clang spells this line marker with a space.
bool may_name_types_by_place(std::string_view source) {
  const auto is_in_assertion = [](std::string_view before) { return before.ends_with("__extension__ "); };
  return contains(source, "\"<command line>\"") &&
         !std::ranges::all_of(texts_before(source, "__PRETTY_FUNCTION__"), is_in_assertion);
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
  const std::optional<std::string> asking =
      may_name_types_by_place(source) ? std::nullopt : files_that_ask_their_path(source);
  std::string paths = asking.value_or("");
  for (const std::string_view before : texts_before(source, "\"/")) {
    const size_t end = std::min(source.find('"', before.size() + 1), source.size());
    // The line markers name every file that was read.
    const bool is_line_marker =
        source[before.rfind('\n') + 1] == '#' && source[before.rfind('\n') + 2] == ' ';
    if (is_line_marker ? !asking : !is_rest_of_assertion(source.substr(end)))
      paths += source.substr(before.size(), end - before.size());
  }
  return paths;
}

}  // namespace kcache::core
