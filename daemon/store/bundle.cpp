#include "daemon/store/bundle.hpp"

#include <unistd.h>

#include <algorithm>

#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace kcache::core {
namespace {

constexpr std::string_view magic = "kcache bundle ";
constexpr size_t max_version_digits = 8;
constexpr size_t max_heading_bytes = magic.size() + max_version_digits + 1;
constexpr int first_version_with_index = 3;
constexpr int first_version_with_own_scopes = 4;
// The index is followed by its length and its digest.
constexpr uint64_t index_trailer_bytes = sizeof(uint64_t) + Digest::size;
// This is enough for fourteen million entries.
constexpr uint64_t max_index_bytes = 2 * gibibyte;

using EntryVisitor = std::function<Result<>(Entry entry, std::string_view bytes, uint64_t offset)>;

Error damaged(const std::string& how) {
  return {ErrorCode::damaged, "the bundle " + how};
}

uint64_t size_of_file(int file) {
  return static_cast<uint64_t>(std::max<off_t>(lseek(file, 0, SEEK_END), 0));
}

// Reads into the start of `buffer`, which only grows. Returns fewer bytes if the file ends or cannot be read.
std::string_view read_into(std::string& buffer, int file, uint64_t offset, uint64_t size) {
  if (buffer.size() < size) buffer.resize(size);
  size_t done = 0;
  while (done < size) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pread(file, &buffer[done], size - done, static_cast<off_t>(offset + done)));
    if (count <= 0) break;
    done += static_cast<size_t>(count);
  }
  return {buffer.data(), done};
}

std::string read_at(int file, uint64_t offset, uint64_t size) {
  std::string bytes;
  bytes.resize(read_into(bytes, file, offset, size).size());
  return bytes;
}

struct Heading {
  int version = 0;
  std::string line;
};

Result<Heading> read_heading(int file) {
  const std::string start = read_at(file, 0, max_heading_bytes);
  if (!start.starts_with(magic))
    return damaged("is not one of kcache's: it does not start with \"kcache bundle\"");
  const std::string version =
      start.substr(magic.size(), std::min(start.find('\n') - magic.size(), max_version_digits));
  if (!all_digits(version) || std::stoi(version) < 1 || std::stoi(version) > bundle_version) {
    return damaged("has the format " + version + ", and this kcached knows up to " +
                   std::to_string(bundle_version));
  }
  return Heading{std::stoi(version), start.substr(0, magic.size() + version.size() + 1)};
}

enum class Checksum { check, skip };

Result<uint64_t> read_whole_bundle(int file, uint64_t max_entry_bytes, Checksum mode,
                                   const EntryVisitor& visit, const AwaitSize& await_size = nullptr) {
  uint64_t end = await_size ? await_size(max_heading_bytes) : size_of_file(file);
  const auto heading = read_heading(file);
  if (!heading) return heading.error();
  uint64_t offset = heading->line.size();
  const auto has_more = [&](uint64_t size) {
    if (size > UINT64_MAX - offset) return false;
    if (await_size && offset + size > end) end = await_size(offset + size);
    return offset + size <= end;
  };
  Hasher hasher;
  hasher.append(heading->line);
  std::string buffer;
  std::string_view bytes;
  // Reads the next `size` bytes into `bytes` and hashes them. Returns false if they cannot be read.
  const auto take = [&](uint64_t size) {
    if (!has_more(size)) return false;
    bytes = read_into(buffer, file, offset, size);
    offset += size;
    if (mode == Checksum::check) hasher.append(bytes);
    return bytes.size() == size;
  };
  // Does the same for a length and that many bytes.
  const auto take_part = [&]() -> Result<> {
    if (!take(sizeof(uint64_t))) return damaged("is truncated");
    const uint64_t size = *decode_record<uint64_t>(bytes);
    if (size > max_entry_bytes && has_more(size))
      return damaged("has an entry that is larger than max-result-size");
    if (!take(size)) return damaged("is truncated or damaged");
    return {};
  };

  uint64_t entries = 0;
  for (;; ++entries) {
    if (const auto taken = take_part(); !taken) return taken.error();
    if (bytes.empty()) break;
    auto entry = decode_entry(bytes);
    if (!entry) return damaged("has a damaged entry");
    if (const auto visited = visit(std::move(*entry), bytes, offset - bytes.size()); !visited)
      return visited.error();
  }
  if (heading->version >= first_version_with_index) {
    // The index grows with the number of entries, so the limit of one entry does not hold for it.
    max_entry_bytes = max_index_bytes;
    if (const auto taken = take_part(); !taken) return taken.error();
    if (!take(index_trailer_bytes)) return damaged("is truncated");
  }
  const Digest checksum = Hasher(hasher).finish();
  if (!take(Digest::size)) return damaged("is truncated");
  if ((mode == Checksum::check && bytes != checksum.view()) || has_more(1))
    return damaged("is damaged: its checksum does not match");
  return entries;
}

Result<BundleIndex> read_stored_index(int file, int version, uint64_t max_entry_bytes) {
  const Error error = damaged("is truncated or damaged: its index does not match its checksum");
  const uint64_t size = size_of_file(file);
  if (size < index_trailer_bytes + Digest::size) return error;
  const uint64_t index_end = size - Digest::size - index_trailer_bytes;
  const std::string trailer = read_at(file, index_end, index_trailer_bytes);
  uint64_t length = 0;
  Digest checksum;
  RecordReader reader(trailer);
  reader(length, checksum);
  if (!reader.complete() || length > std::min(index_end, max_index_bytes)) return error;
  const std::string record = read_at(file, index_end - length, length);
  if (content_digest(record) != checksum) return error;
  BundleIndex index;
  RecordReader fields(record);
  fields(index);
  if (version >= first_version_with_own_scopes) fields(index.own_scopes);
  if (!fields.complete() || index.own_scopes.size() > 2) return error;
  for (const BundleRow& row : index.rows) {
    if (row.offset > index_end || row.size > index_end - row.offset) return error;
    if (row.size > max_entry_bytes) return damaged("has an entry that is larger than max-result-size");
  }
  return index;
}

constexpr size_t max_counted_names = 64;

void count_name(std::string_view name, std::vector<NamedCount>& counts) {
  constexpr size_t max_name_bytes = 64;
  name = name.substr(0, max_name_bytes);
  auto known = std::ranges::find(counts, name, &NamedCount::name);
  if (known == counts.end() && counts.size() + 1 >= max_counted_names) {
    name = "";
    known = std::ranges::find(counts, name, &NamedCount::name);
  }
  if (known == counts.end()) known = counts.insert(known, {std::string(name)});
  ++known->count;
}

BundleRow bundle_row(const Entry& entry, std::string_view bytes, uint64_t offset) {
  return {entry.key, entry.info.request, entry.info.probe_list, offset, bytes.size(), content_digest(bytes)};
}

}  // namespace

PackedEntry::PackedEntry(const Entry& entry)
    : info(entry.info), bytes(encode_entry(entry)), row(bundle_row(entry, bytes, 0)) {}

std::string BundleWriter::hashed(std::string bytes) {
  hasher_.append(bytes);
  size_ += bytes.size();
  return bytes;
}

std::string BundleWriter::begin() {
  return hashed(std::string(magic) + std::to_string(bundle_version) + '\n');
}

std::string BundleWriter::add(const Entry& entry) {
  std::string bytes;
  add(PackedEntry(entry), bytes);
  return bytes;
}

void BundleWriter::add(const PackedEntry& entry, std::string& into) {
  into += hashed(encode_record(entry.row.size));
  index_.rows.emplace_back(entry.row).offset = size_;
  index_.targets.add(entry.info);
  hasher_.append(entry.bytes);
  size_ += entry.bytes.size();
  into += entry.bytes;
}

std::string BundleWriter::end(std::vector<BundleToolkit> toolkits, const std::vector<Digest>& own_scopes) {
  index_.toolkits = std::move(toolkits);
  const std::string index = encode_record(index_) + encode_record(own_scopes);
  RecordWriter writer;
  writer(std::string(), index, index.size(), content_digest(index));
  std::string last = hashed(writer.take());
  return last.append(hasher_.finish().view());
}

Result<uint64_t> check_bundle(int file, uint64_t max_entry_bytes, const AwaitSize& await_size) {
  const auto ignore = [](const Entry& /*entry*/, std::string_view /*bytes*/, uint64_t /*offset*/) {
    return Result<>();
  };
  return read_whole_bundle(file, max_entry_bytes, Checksum::check, ignore, await_size);
}

Result<uint64_t> read_bundle(int file, uint64_t max_entry_bytes,
                             const std::function<Result<>(Entry)>& visit) {
  return read_whole_bundle(
      file, max_entry_bytes, Checksum::skip,
      [&](Entry entry, std::string_view /*bytes*/, uint64_t /*offset*/) { return visit(std::move(entry)); });
}

Result<BundleIndex> read_bundle_index(int file, uint64_t max_entry_bytes) {
  const auto heading = read_heading(file);
  if (!heading) return heading.error();
  if (heading->version >= first_version_with_index)
    return read_stored_index(file, heading->version, max_entry_bytes);
  BundleIndex index;
  const auto read = read_whole_bundle(file, max_entry_bytes, Checksum::check,
                                      [&](const Entry& entry, std::string_view bytes, uint64_t offset) {
                                        index.add(entry, bytes, offset);
                                        return Result<>();
                                      });
  if (!read) return read.error();
  return index;
}

std::optional<Entry> read_bundle_entry(int file, const BundleRow& row) {
  const std::string bytes = read_at(file, row.offset, row.size);
  if (content_digest(bytes) != row.checksum) return std::nullopt;
  auto entry = decode_entry(bytes);
  if (entry && (entry->key != row.key || entry->info.probe_list != row.probe_list)) return std::nullopt;
  return entry;
}

std::optional<EntryInfo> read_bundle_info(int file, const BundleRow& row) {
  constexpr uint64_t ample_bytes = 16 * kibibyte;
  const std::string start = read_at(file, row.offset, std::min(row.size, ample_bytes));
  RecordReader reader(start);
  Digest key;
  EntryInfo info;
  reader(key, info);
  reader.take_rest();
  return reader.complete() && key == row.key ? std::optional(std::move(info)) : std::nullopt;
}

void BundleTargets::add(const EntryInfo& info) {
  if (info.is_supplied()) return count_name(info.scope.view(), scopes);
  count_name(info.driver, drivers);
  count_name(info.arch, archs);
}

void BundleTargets::add_drivers_to(std::vector<std::string>& known) const {
  for (const auto& [name, count] : drivers) {
    const bool is_new = !name.empty() && name != any_driver && std::ranges::count(known, name) == 0;
    if (is_new && known.size() < max_counted_names) known.push_back(name);
  }
}

void BundleIndex::add(const Entry& entry, std::string_view bytes, uint64_t offset) {
  rows.push_back(bundle_row(entry, bytes, offset));
  targets.add(entry.info);
}

}  // namespace kcache::core
