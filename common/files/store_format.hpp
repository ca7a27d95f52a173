#pragma once

#include <charconv>
#include <string_view>

// The daemon writes a store's FORMAT file, and cachectl reads it to choose a personal daemon's store.
namespace kcache::core {

// This is the format that the daemon writes. It is the last `to_format` of the table in migrations.cpp.
inline constexpr int store_format = 2;

inline constexpr const char* store_format_file = "/FORMAT";
inline constexpr std::string_view store_format_prefix = "kcache store ";

// Returns zero if the text is not that of a FORMAT file.
inline int store_format_in(std::string_view text) {
  int version = 0;
  if (text.starts_with(store_format_prefix))
    std::from_chars(text.data() + store_format_prefix.size(), text.data() + text.size(), version);
  return version;
}

}  // namespace kcache::core
