#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace kcache::core {

// Holds the sections and symbols of a 64-bit ELF file, as views into bytes that must outlive it.
//
// This does not use libelf, because the client reads cubins too. libelf and the zlib that it needs would be
// two more libraries in users' processes.
struct ElfFile {
  struct Section {
    std::string_view name;
    // This is empty for a section that has a size but takes no room in the file.
    std::string_view bytes;
    uint64_t size = 0;
  };
  struct Symbol {
    std::string_view name;
    uint8_t type = 0;
    uint8_t other = 0;
    uint8_t binding = 0;
    bool is_defined = false;
  };

  // Returns nothing if the bytes are not such a file, or if a table or a section lies outside them. It is
  // safe on any bytes.
  static std::optional<ElfFile> read(std::string_view bytes);

  bool is_for_gpu = false;
  bool is_linked = false;
  uint8_t abi_version = 0;
  uint32_t flags = 0;
  std::vector<Section> sections;
  std::vector<Symbol> symbols;
};

// Returns whether the bytes start like a 64-bit ELF file, but end before its tables do. Compilers write those
// last, and ptxas ends with success even if a full disk has cut them off.
bool is_cut_elf(std::string_view bytes);

}  // namespace kcache::core
