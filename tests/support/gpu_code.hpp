#pragma once

#include <elf.h>

#include <array>
#include <cstring>
#include <map>
#include <optional>
#include <string>

namespace kcache::testing {

// What the stand-in driver reads from a cubin or from PTX. It shares no code with kcache.
struct GpuCode {
  struct Kernel {
    int shared_bytes = 0;
    // From __cluster_dims__, or all zero.
    std::array<unsigned, 3> cluster{};
    // Sizes, by position.
    std::map<size_t, size_t> parameters;
  };

  // Of a fatbin, it reads the first cubin.
  static std::optional<GpuCode> read(const char* image) {
    if (std::strncmp(image, "\x50\xed\x55\xba", 4) == 0) {
      const std::string_view entries(image + 16, at<uint64_t>(image + 8));
      if (entries.find(ELFMAG) == std::string_view::npos) return std::nullopt;
      image = entries.data() + entries.find(ELFMAG);
    }
    GpuCode code;
    code.is_ptx = std::strncmp(image, ELFMAG, SELFMAG) != 0;
    return (code.is_ptx ? code.read_ptx(image) : code.read_cubin(image)) ? std::optional(code) : std::nullopt;
  }

  bool is_ptx = false;
  int arch = 0;
  int cuda_major = 0;
  std::map<std::string, Kernel> kernels;
  std::map<std::string, size_t> globals;

 private:
  template <typename T>
  static T at(const char* bytes) {
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
  }

  bool read_ptx(const std::string& text) {
    const size_t target = text.find(".target sm_");
    if (target == std::string::npos) return false;
    arch = std::stoi(text.substr(target + 11, 4));
    cuda_major = std::stoi(text.substr(text.find(".version ") + 9, 2)) + 4;
    for (size_t entry = text.find(".entry "); entry != std::string::npos;
         entry = text.find(".entry ", entry + 1)) {
      kernels[text.substr(entry + 7, text.find('(', entry) - entry - 7)] = {};
    }
    return true;
  }

  bool read_cubin(const char* image) {
    const auto header = at<Elf64_Ehdr>(image);
    if (header.e_machine != EM_CUDA || header.e_type != ET_EXEC) return false;
    arch = static_cast<int>(header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff);
    const auto section = [&](size_t index) {
      return at<Elf64_Shdr>(image + header.e_shoff + index * sizeof(Elf64_Shdr));
    };
    for (size_t index = 0; index < header.e_shnum; ++index) {
      const Elf64_Shdr one = section(index);
      const std::string name = image + section(header.e_shstrndx).sh_offset + one.sh_name;
      if (name.starts_with(".nv.info."))
        read_attributes(image + one.sh_offset, one.sh_size, kernels[name.substr(9)]);
      if (name.starts_with(".nv.shared.") && !name.starts_with(".nv.shared.reserved")) {
        kernels[name.substr(11)].shared_bytes = static_cast<int>(one.sh_size) - (arch >= 90 ? 1024 : 0);
      }
      for (size_t offset = 0; one.sh_type == SHT_SYMTAB && offset < one.sh_size;
           offset += sizeof(Elf64_Sym)) {
        const auto symbol = at<Elf64_Sym>(image + one.sh_offset + offset);
        if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT)
          globals[image + section(one.sh_link).sh_offset + symbol.st_name] = symbol.st_size;
      }
    }
    return true;
  }

  void read_attributes(const char* bytes, size_t size, Kernel& kernel) {
    constexpr char parameter = 0x17;
    constexpr char cuda_version = 0x37;
    constexpr char cluster_size = 0x3d;
    for (const char* one = bytes; one < bytes + size; one += 4 + (one[0] == 4 ? at<uint16_t>(one + 2) : 0)) {
      if (one[1] == parameter) kernel.parameters[at<uint16_t>(one + 8)] = at<uint32_t>(one + 12) >> 18;
      if (one[1] == cluster_size) kernel.cluster = at<std::array<unsigned, 3>>(one + 4);
      if (one[1] == cuda_version) cuda_major = at<int>(one + 4) / 10;
    }
  }
};

}  // namespace kcache::testing
