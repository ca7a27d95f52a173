#include "client/compilers/library_interface.hpp"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <vector>

#include "common/base/digest.hpp"
#include "common/base/units.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {
namespace {

// ElfFile needs the whole file in memory, and a mapping would crash this process if the file were cut short.
std::optional<std::string> read_part(const Descriptor& file, uint64_t offset, uint64_t size) {
  if (size > 256 * mebibyte || lseek(file.get(), static_cast<off_t>(offset), SEEK_SET) < 0)
    return std::nullopt;
  std::string bytes(size, '\0');
  if (!read_exactly(file.get(), bytes.data(), bytes.size())) return std::nullopt;
  return bytes;
}

bool matters_to_linker(const Elf64_Shdr& section, std::string_view name) {
  switch (section.sh_type) {
    // The linker prints such a section when the symbol that it is named for is used.
    case SHT_PROGBITS: return name.starts_with(".gnu.warning");
    case SHT_NOBITS:
    case SHT_REL:
    case SHT_RELA:
    case SHT_SYMTAB:
    case SHT_HASH:
    case SHT_GNU_HASH: return false;
    default: return name != ".strtab" && name != ".eh_frame";
  }
}

}  // namespace

std::optional<std::string> interface_of_library(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  Elf64_Ehdr header{};
  const auto start = read_part(file, 0, sizeof header);
  if (!start || !start->starts_with(ELFMAG "\2")) return std::nullopt;
  std::memcpy(&header, start->data(), sizeof header);
  const auto table = read_part(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  if (header.e_type != ET_DYN || !table || header.e_shstrndx >= header.e_shnum) return std::nullopt;
  std::vector<Elf64_Shdr> sections(header.e_shnum);
  std::memcpy(sections.data(), table->data(), table->size());
  const auto content_of = [&](const Elf64_Shdr& one) { return read_part(file, one.sh_offset, one.sh_size); };
  const auto names = content_of(sections[header.e_shstrndx]);
  if (!names) return std::nullopt;

  Hasher hasher;
  hasher.field("header", *start).field("sections", *table);
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_name >= names->size()) return std::nullopt;
    if (!matters_to_linker(section, names->c_str() + section.sh_name)) continue;
    const auto content = content_of(section);
    if (!content) return std::nullopt;
    hasher.field("section", *content);
  }
  return hasher.finish().hex();
}

}  // namespace kcache::core
