#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace kcache::core {

// The sections and symbols of a 64-bit ELF file, as views into its bytes.
struct ElfFile {
  struct Section {
    std::string_view name;
    // Empty for a section that takes no room in the file, though it has a size.
    std::string_view bytes;
    uint64_t size = 0;
  };
  struct Symbol {
    std::string_view name;
    uint8_t type = 0;
    uint8_t other = 0;
  };

  // Safe on any bytes. Nothing if a table or a section lies outside them.
  static std::optional<ElfFile> read(std::string_view bytes);

  bool is_linked = false;
  uint8_t abi_version = 0;
  uint32_t flags = 0;
  std::vector<Section> sections;
  std::vector<Symbol> symbols;
};

}  // namespace kcache::core
