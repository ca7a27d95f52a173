#include "common/binary/fatbin_members.hpp"

#include <cstdint>
#include <cstring>

namespace kcache::core {
namespace {

// A fatbin is this header, and then its members. Each of those starts with a header of its own.
constexpr std::string_view fatbin_magic = "\x50\xed\x55\xba";
constexpr size_t fatbin_header_bytes = 16;

struct FatbinMemberHeader {
  uint32_t kind_and_version;
  uint32_t header_bytes;
  uint64_t padded_bytes;
  // This is zero unless the member is compressed.
  uint32_t compressed_bytes;
  uint32_t unused[5];
  uint64_t flags;
};
constexpr uint64_t fatbin_debug_flag = 2;

}  // namespace

std::vector<FatbinMember> fatbin_members(std::string_view bytes) {
  std::vector<FatbinMember> members;
  if (!bytes.starts_with(fatbin_magic)) return members;
  FatbinMemberHeader header{};
  while (bytes.size() >= fatbin_header_bytes + sizeof header) {
    if (bytes.starts_with(fatbin_magic)) bytes.remove_prefix(fatbin_header_bytes);
    std::memcpy(&header, bytes.data(), sizeof header);
    if (header.header_bytes < sizeof header || header.header_bytes > bytes.size()) break;
    bytes.remove_prefix(header.header_bytes);
    members.push_back({bytes.substr(0, header.padded_bytes), header.compressed_bytes != 0,
                       (header.flags & fatbin_debug_flag) != 0});
    bytes.remove_prefix(members.back().bytes.size());
  }
  return members;
}

}  // namespace kcache::core
