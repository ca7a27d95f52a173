#include "daemon/store/records.hpp"

#include <endian.h>

#include "common/base/text.hpp"
#include "common/request/build_request.hpp"
#include "daemon/base/large_value.hpp"

namespace kcache::core {
namespace {

Digest checksum(const Digest& key, std::string_view record) {
  return Hasher().field("key", key).field("output", record).finish();
}

}  // namespace

std::string use_rows(const Account& account) {
  const std::string payer(bytes_of(htobe32(account.user)));
  if (!account.is_supplied()) return "u" + payer;
  return "v" + payer + std::string(content_digest(account.group).view());
}

std::string use_row(const EntryInfo& info, const Digest& key) {
  return use_rows(account_of(info)).append(bytes_of(htobe64(info.used_ns))).append(key.view());
}

std::string_view use_in_row(std::string_view row) {
  return last_bytes(row, sizeof(uint64_t) + Digest::size);
}

std::string totals_row(const Account& account) {
  return std::string(totals_prefix).append(bytes_of(htobe32(account.user))).append(account.group);
}

Account account_in_totals_row(std::string_view row) {
  uint32_t payer = 0;
  row.remove_prefix(totals_prefix.size());
  row.remove_prefix(row.copy(reinterpret_cast<char*>(&payer), sizeof payer));
  return {be32toh(payer), std::string(row)};
}

Account account_of(const EntryInfo& info) {
  const uid_t payer = info.owners.empty() ? 0 : info.owners.front();
  if (!info.is_supplied()) return {payer};
  return info.is_in_overflow ? Account::overflow(payer) : Account::of_supplied(payer, info.scope, info.tool);
}

std::shared_ptr<const CompileOutput> share_output(CompileOutput output) {
  const uint64_t bytes = output.size();
  return share_large(std::move(output), bytes);
}

std::string encode_entry(const Entry& entry) {
  RecordWriter writer;
  writer(entry.key, entry.info, entry.probes.packed(), entry.provenance);
  return writer.take() + encode_output(*entry.output);
}

std::optional<Entry> decode_entry(std::string_view bytes) {
  Entry entry;
  std::string probes;
  RecordReader reader(bytes);
  reader(entry.key, entry.info, probes, entry.provenance);
  auto output = decode_output(reader.take_rest());
  entry.probes = PathList(std::move(probes));
  if (!reader.complete() || !output || probe_list_key(entry.probes) != entry.info.probe_list)
    return std::nullopt;
  if (entry.info.is_supplied() && !check_tool_name(entry.info.tool)) return std::nullopt;
  entry.output = share_output(std::move(*output));
  return entry;
}

std::optional<Digest> key_in_row(std::string_view row) {
  return Digest::from_bytes(last_bytes(row, Digest::size));
}

std::string seal(const Digest& key, const CompileOutput& output) {
  std::string record = encode_output(output);
  record.insert(0, checksum(key, record).view());
  return record;
}

std::optional<CompileOutput> unseal(const Digest& key, std::string_view value) {
  if (value.size() < Digest::size) return std::nullopt;
  const std::string_view record = value.substr(Digest::size);
  if (checksum(key, record).view() != value.substr(0, Digest::size)) return std::nullopt;
  return decode_output(record);
}

}  // namespace kcache::core
