#include "common/tools/nvjitlink/link_inputs.hpp"

#include <elf.h>

#include <cstddef>
#include <cstring>

#include "common/base/text.hpp"
#include "common/binary/elf_file.hpp"

namespace kcache::core {
namespace {

// LTO-IR does not name its maker, but its seventh and eighth bytes rise with each release. Each number here
// is 1000 times the seventh byte plus the eighth, as read from that release's output.
constexpr std::pair<int, std::string_view> ltoir_versions[] = {
    {2051, "12.0"}, {2053, "12.1"}, {2058, "12.2"}, {2063, "12.3"}, {2071, "12.4"},
    {2083, "12.5"}, {2084, "12.6"}, {2089, "12.8"}, {2093, "12.9"}, {2098, "13.0"},
    {2107, "13.1"}, {2114, "13.2"}, {2115, "13.3"}, {2120, "13.4"}, {2131, "13.5"}};

bool is_whole_fatbin(std::string_view bytes) {
  struct {
    uint32_t magic;
    uint16_t version;
    uint16_t header_size;
    uint64_t size;
  } header{};
  if (bytes.size() < sizeof header) return false;
  std::memcpy(&header, bytes.data(), sizeof header);
  return header.header_size <= bytes.size() && header.size <= bytes.size() - header.header_size;
}

}  // namespace

InputType binary_type_of(std::string_view bytes) {
  constexpr std::string_view ltoir_magic = "\xed\x43\x4e\x7f";
  constexpr std::string_view fatbin_magic = "\x50\xed\x55\xba";
  constexpr size_t machine_offset = offsetof(Elf64_Ehdr, e_machine);
  if (bytes.starts_with(ltoir_magic)) return InputType::ltoir;
  if (bytes.starts_with(fatbin_magic)) return InputType::fatbin;
  const bool is_cuda =
      bytes.size() > machine_offset && static_cast<unsigned char>(bytes[machine_offset]) == EM_CUDA;
  if (bytes.starts_with(ELFMAG) && is_cuda) return InputType::cubin;
  return InputType::any;
}

Result<> check_whole(const LinkInput& input) {
  const auto refuse = [&](const char* what) {
    return Error::invalid("the input " + in_quotes(input.name) + " is " + what);
  };
  if (input.content.size == 0) return refuse("empty");
  if (!input.content.present()) return {};
  const std::string& bytes = input.content.text;
  if ((input.type == InputType::cubin || bytes.starts_with(ELFMAG)) && !ElfFile::read(bytes)) {
    return refuse("truncated or damaged: it is not a whole ELF file");
  }
  if (binary_type_of(bytes) == InputType::fatbin && !is_whole_fatbin(bytes))
    return refuse("a truncated fatbin");
  return {};
}

std::string maker_of_ltoir(std::string_view bytes) {
  if (binary_type_of(bytes) != InputType::ltoir || bytes.size() < 8) return "";
  const int version = static_cast<unsigned char>(bytes[6]) * 1000 + static_cast<unsigned char>(bytes[7]);
  for (const auto& [known, release] : ltoir_versions) {
    if (version <= known) return "NVRTC " + std::string(release);
  }
  return "an NVRTC after " + std::string(std::rbegin(ltoir_versions)->second);
}

}  // namespace kcache::core
