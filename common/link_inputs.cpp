#include "common/link_inputs.hpp"

#include <elf.h>

#include <cstring>

#include "common/elf_file.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

// LTO-IR does not name its maker, but its seventh and eighth bytes rise with each release. These
// were read from each release's output.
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
  if (bytes.starts_with("\xed\x43\x4e\x7f")) return InputType::ltoir;
  if (bytes.starts_with("\x50\xed\x55\xba")) return InputType::fatbin;
  const bool is_cuda = bytes.size() > 18 && static_cast<unsigned char>(bytes[18]) == EM_CUDA;
  return bytes.starts_with(ELFMAG) && is_cuda ? InputType::cubin : InputType::any;
}

Result<> check_whole(const LinkInput& input) {
  const auto refuse = [&](const char* what) {
    return Error{ErrorCode::invalid_argument, "the input " + in_quotes(input.name) + " is " + what};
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
