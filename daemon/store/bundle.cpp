#include "daemon/store/bundle.hpp"

#include <unistd.h>

#include <algorithm>

#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace kcache::core {
namespace {

constexpr std::string_view magic = "kcache bundle ";
constexpr size_t max_version_digits = 8;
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

// Returns fewer bytes if the file ends or cannot be read.
std::string read_at(int file, uint64_t offset, uint64_t size) {
  std::string bytes(size, '\0');
  size_t done = 0;
  while (done < size) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pread(file, &bytes[done], size - done, static_cast<off_t>(offset + done)));
    if (count <= 0) break;
    done += static_cast<size_t>(count);
  }
  bytes.resize(done);
  return bytes;
}

struct Heading {
  int version = 0;
  std::string line;
};

Result<Heading> read_heading(int file) {
  const std::string start = read_at(file, 0, magic.size() + max_version_digits + 1);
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

Result<uint64_t> read_whole_bundle(int file, uint64_t max_entry_bytes, const EntryVisitor& visit) {
  const auto heading = read_heading(file);
  if (!heading) return heading.error();
  const uint64_t end = size_of_file(file);
  uint64_t offset = heading->line.size();
  Hasher hasher;
  hasher.append(heading->line);
  std::string bytes;
  // Reads the next `size` bytes into `bytes` and hashes them. Returns false if they cannot be read.
  const auto take = [&](uint64_t size) {
    if (offset > end || size > end - offset) return false;
    bytes = read_at(file, offset, size);
    offset += size;
    hasher.append(bytes);
    return bytes.size() == size;
  };
  // Does the same for a length and that many bytes.
  const auto take_part = [&]() -> Result<> {
    if (!take(sizeof(uint64_t))) return damaged("is truncated");
    const uint64_t size = *decode_record<uint64_t>(bytes);
    if (size <= end - offset && size > max_entry_bytes)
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
  if (bytes != checksum.view() || offset != end) return damaged("is damaged: its checksum does not match");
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

}  // namespace

std::string BundleWriter::hashed(std::string bytes) {
  hasher_.append(bytes);
  size_ += bytes.size();
  return bytes;
}

std::string BundleWriter::begin() {
  return hashed(std::string(magic) + std::to_string(bundle_version) + '\n');
}

std::string BundleWriter::add(const Entry& entry) {
  const std::string bytes = encode_entry(entry);
  index_.add(entry, bytes, size_ + sizeof(uint64_t));
  return hashed(encode_record(bytes));
}

std::string BundleWriter::end(std::vector<BundleToolkit> toolkits, const std::vector<Digest>& own_scopes) {
  index_.toolkits = std::move(toolkits);
  const std::string index = encode_record(index_) + encode_record(own_scopes);
  RecordWriter writer;
  writer(std::string(), index, index.size(), content_digest(index));
  std::string last = hashed(writer.take());
  return last.append(hasher_.finish().view());
}

Result<uint64_t> read_bundle(int file, uint64_t max_entry_bytes,
                             const std::function<Result<>(Entry)>& visit) {
  return read_whole_bundle(
      file, max_entry_bytes,
      [&](Entry entry, std::string_view /*bytes*/, uint64_t /*offset*/) { return visit(std::move(entry)); });
}

Result<BundleIndex> read_bundle_index(int file, uint64_t max_entry_bytes) {
  const auto heading = read_heading(file);
  if (!heading) return heading.error();
  if (heading->version >= first_version_with_index)
    return read_stored_index(file, heading->version, max_entry_bytes);
  BundleIndex index;
  const auto read = read_whole_bundle(file, max_entry_bytes,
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
  rows.push_back(
      {entry.key, entry.info.request, entry.info.probe_list, offset, bytes.size(), content_digest(bytes)});
  targets.add(entry.info);
}

}  // namespace kcache::core
