#include "daemon/store/bundle.hpp"

#include <unistd.h>

#include <charconv>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {
namespace {

constexpr std::string_view magic = "kcache bundle ";
constexpr size_t max_version_digits = 8;

Error damaged(const std::string& how) {
  return {ErrorCode::damaged, "the bundle " + how + ". Nothing was imported"};
}

}  // namespace

std::string BundleWriter::hashed(std::string bytes) {
  hasher_.append(bytes);
  return bytes;
}

std::string BundleWriter::begin() {
  return hashed(std::string(magic) + std::to_string(bundle_version) + '\n');
}

std::string BundleWriter::add(const Entry& entry) {
  return hashed(encode_record(encode_entry(entry)));
}

std::string BundleWriter::end() {
  std::string last = hashed(encode_record(std::string()));
  return last.append(hasher_.finish().view());
}

Result<uint64_t> read_bundle(int file, uint64_t max_entry_bytes,
                             const std::function<Result<>(Entry)>& visit) {
  auto left = static_cast<uint64_t>(std::max<off_t>(lseek(file, 0, SEEK_END), 0));
  lseek(file, 0, SEEK_SET);
  Hasher hasher;
  std::string bytes;
  // Reads the next `size` bytes into `bytes` and hashes them. Returns false if they cannot be read.
  const auto take = [&](uint64_t size) {
    if (size > left) return false;
    left -= size;
    bytes.resize(size);
    if (!read_exactly(file, bytes.data(), size)) return false;
    hasher.append(bytes);
    return true;
  };

  if (!take(magic.size()) || bytes != magic)
    return damaged("is not one: it does not start with \"kcache bundle\"");
  std::string version;
  while (version.size() < max_version_digits) {
    if (!take(1) || bytes == "\n") break;
    version += bytes;
  }
  if (!all_digits(version) || std::stoi(version) < 1 || std::stoi(version) > bundle_version) {
    return damaged("has the format " + version + ", and this kcached knows up to " +
                   std::to_string(bundle_version));
  }
  uint64_t entries = 0;
  for (;; ++entries) {
    if (!take(sizeof(uint64_t))) return damaged("is truncated");
    const uint64_t size = *decode_record<uint64_t>(bytes);
    if (size == 0) break;
    if (size <= left && size > max_entry_bytes)
      return damaged("has an entry that is larger than max-result-size");
    if (!take(size)) return damaged("is truncated or damaged");
    auto entry = decode_entry(bytes);
    if (!entry) return damaged("has a damaged entry");
    if (const auto visited = visit(std::move(*entry)); !visited) return visited.error();
  }
  const Digest checksum = Hasher(hasher).finish();
  if (!take(Digest::size)) return damaged("is truncated");
  if (bytes != checksum.view() || left != 0) return damaged("is damaged: its checksum does not match");
  return entries;
}

}  // namespace kcache::core
