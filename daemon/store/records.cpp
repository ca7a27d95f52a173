#include "daemon/store/records.hpp"

#include <endian.h>

#include <future>

#include "common/base/text.hpp"
#include "common/request/build_request.hpp"
#include "common/request/file_set.hpp"
#include "daemon/base/large_value.hpp"

namespace kcache::core {
namespace {

// The record is `start` followed by `rest`. A large one is hashed on another thread, as copying it into fresh
// memory takes the caller just as long.
std::future<Digest> checksum(const Digest& key, std::string_view start, std::string_view rest = {}) {
  const size_t size = start.size() + rest.size();
  const auto hash = [&key, start, rest, size] {
    Hasher hasher;
    hasher.field("key", key).begin_field("output", size);
    for (const std::string_view part : {start, rest}) {
      if (!part.empty()) hasher.append(part);
    }
    return hasher.finish();
  };
  return size < 4 * mebibyte ? std::async(std::launch::deferred, hash) : std::async(hash);
}

std::string joined(std::string_view prefix, std::string_view start, std::string_view rest) {
  std::string whole;
  whole.reserve(prefix.size() + start.size() + rest.size());
  whole.append(prefix).append(start).append(rest);
  return whole;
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
  return joined(writer.take(), encode_output_before_files(*entry.output), entry.output->files);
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
  const std::string start = encode_output_before_files(output);
  std::future<Digest> expected = checksum(key, start, output.files);
  std::string sealed = joined(Digest().view(), start, output.files);
  expected.get().view().copy(sealed.data(), Digest::size);
  return sealed;
}

std::optional<CompileOutput> unseal(const Digest& key, std::string_view value) {
  if (value.size() < Digest::size) return std::nullopt;
  const std::string_view record = value.substr(Digest::size);
  std::future<Digest> expected = checksum(key, record);
  std::optional<CompileOutput> output = decode_output(record);
  if (expected.get().view() != value.substr(0, Digest::size)) return std::nullopt;
  return output;
}

}  // namespace kcache::core
