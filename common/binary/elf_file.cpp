#include "common/binary/elf_file.hpp"

#include <elf.h>

#include <cstring>

namespace kcache::core {
namespace {

// These section types of a cubin take no room in the file. They are for global, local, shared and reserved
// shared memory.
constexpr uint32_t cuda_empty_sections[] = {0x70000007, 0x70000009, 0x7000000a, 0x70000015};
constexpr size_t longest_name = 1 << 16;

bool fits(std::string_view bytes, uint64_t offset, uint64_t size) {
  return offset <= bytes.size() && size <= bytes.size() - offset;
}

template <typename T>
T element(std::string_view bytes, uint64_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

std::string_view name_at(std::string_view names, uint64_t offset) {
  if (offset >= names.size()) return {};
  const std::string_view rest = names.substr(offset, longest_name);
  return rest.substr(0, rest.find('\0'));
}

bool takes_room(const Elf64_Shdr& section) {
  for (const uint32_t type : cuda_empty_sections) {
    if (section.sh_type == type) return false;
  }
  return section.sh_type != SHT_NOBITS && section.sh_type != SHT_NULL;
}

}  // namespace

bool is_cut_elf(std::string_view bytes) {
  if (!bytes.starts_with(ELFMAG "\2")) return false;
  if (bytes.size() < sizeof(Elf64_Ehdr)) return true;
  const auto header = element<Elf64_Ehdr>(bytes, 0);
  return !fits(bytes, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)) ||
         !fits(bytes, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
}

std::optional<ElfFile> ElfFile::read(std::string_view bytes) {
  if (!bytes.starts_with(ELFMAG) || bytes.size() < sizeof(Elf64_Ehdr) || bytes[EI_CLASS] != ELFCLASS64)
    return std::nullopt;
  const auto header = element<Elf64_Ehdr>(bytes, 0);
  if (!fits(bytes, header.e_shoff, sizeof(Elf64_Shdr)) ||
      !fits(bytes, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr)))
    return std::nullopt;
  // Numbers too large for the header are in the first section.
  const auto first = element<Elf64_Shdr>(bytes, header.e_shoff);
  const uint64_t count = header.e_shnum != 0 ? header.e_shnum : first.sh_size;
  const uint64_t names = header.e_shstrndx != SHN_XINDEX ? header.e_shstrndx : first.sh_link;
  if (count > (bytes.size() - header.e_shoff) / sizeof(Elf64_Shdr) || names >= count) return std::nullopt;

  ElfFile file{header.e_machine == EM_CUDA,
               header.e_type != ET_REL,
               header.e_ident[EI_ABIVERSION],
               header.e_flags,
               {},
               {}};
  std::vector<Elf64_Shdr> headers;
  for (uint64_t index = 0; index < count; ++index) {
    const auto section = element<Elf64_Shdr>(bytes, header.e_shoff + index * sizeof(Elf64_Shdr));
    headers.push_back(section);
    std::string_view content;
    if (takes_room(section)) {
      if (!fits(bytes, section.sh_offset, section.sh_size)) return std::nullopt;
      content = bytes.substr(section.sh_offset, section.sh_size);
    }
    file.sections.push_back({{}, content, section.sh_size});
  }
  for (uint64_t index = 0; index < count; ++index) {
    const Elf64_Shdr& section = headers[index];
    file.sections[index].name = name_at(file.sections[names].bytes, section.sh_name);
    if (section.sh_type != SHT_SYMTAB || section.sh_link >= count || !file.symbols.empty()) continue;
    for (uint64_t at = 0; at + sizeof(Elf64_Sym) <= section.sh_size; at += sizeof(Elf64_Sym)) {
      const auto symbol = element<Elf64_Sym>(file.sections[index].bytes, at);
      file.symbols.push_back({name_at(file.sections[section.sh_link].bytes, symbol.st_name),
                              static_cast<uint8_t>(ELF64_ST_TYPE(symbol.st_info)), symbol.st_other,
                              static_cast<uint8_t>(ELF64_ST_BIND(symbol.st_info)),
                              symbol.st_shndx != SHN_UNDEF});
    }
  }
  return file;
}

}  // namespace kcache::core
