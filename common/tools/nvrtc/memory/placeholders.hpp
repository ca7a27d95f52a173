#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "common/base/text.hpp"

// A compiler that will pause is started on placeholders: for its source, its file name and its name
// expressions. PiecewiseProgram finds them in NVRTC's memory, and puts the real ones in their place.
namespace kcache::core {

// Every placeholder has this text. If an output has it too, a placeholder has not been replaced.
inline constexpr std::string_view placeholder_tag = "KcPlaceholder";

inline bool has_placeholder(std::string_view text) {
  return text.find(placeholder_tag) != std::string_view::npos;
}

// NVRTC looks for a byte order mark before the source is replaced, so the placeholder has one if the source
// has.
inline std::string source_placeholder(bool has_byte_order_mark) {
  std::string text(has_byte_order_mark ? byte_order_mark : "");
  return text.append("#error ").append(placeholder_tag).append("Source\n");
}

// A file name is written over the start of its placeholder, so it must be shorter than this.
inline constexpr size_t file_name_room = 256;

// It is a constant outside the heap, where a search would find it. A NUL follows it.
inline std::string_view file_name_placeholder() {
  static constexpr auto letters = [] {
    std::array<char, file_name_room + placeholder_tag.size() + 1> all{};
    std::ranges::copy(placeholder_tag, std::fill_n(all.begin(), file_name_room, 'q'));
    return all;
  }();
  return {letters.data(), letters.size() - 1};
}

// The numbers have equal length, so the placeholders sort by `index`.
inline std::string expression_placeholder(size_t index) {
  constexpr size_t first_number = 1'000'000'000;
  return std::string(placeholder_tag).append("Expression").append(std::to_string(first_number + index));
}

}  // namespace kcache::core
