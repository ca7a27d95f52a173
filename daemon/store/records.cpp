#include "daemon/store/records.hpp"

#include <endian.h>

namespace kcache::core {
namespace {

Digest checksum(const Digest& key, std::string_view record) {
  return Hasher().field("key", key).field("output", record).finish();
}

}  // namespace

std::string info_row(const Digest& key) {
  return std::string(info_prefix).append(key.view());
}

std::string use_row(uint64_t used_ns, const Digest& key) {
  return std::string(use_prefix).append(bytes_of(htobe64(used_ns))).append(key.view());
}

std::string request_row(const Digest& request) {
  return std::string("r").append(request.view());
}

std::string list_row(const Digest& request, const Digest& list) {
  return std::string("l").append(request.view()).append(list.view());
}

std::optional<Digest> key_in_row(std::string_view row) {
  return Digest::from_bytes(row.substr(row.size() - std::min(row.size(), Digest::size)));
}

std::string seal(const Digest& key, const CompileOutput& output) {
  const std::string record = encode_record(output);
  return std::string(checksum(key, record).view()) + record;
}

std::optional<CompileOutput> unseal(const Digest& key, std::string_view value) {
  if (value.size() < Digest::size) return std::nullopt;
  const std::string_view record = value.substr(Digest::size);
  if (checksum(key, record).view() != value.substr(0, Digest::size)) return std::nullopt;
  return decode_record<CompileOutput>(record);
}

}  // namespace kcache::core
