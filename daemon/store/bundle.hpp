#pragma once

#include <functional>

#include "daemon/store/records.hpp"

namespace kcache::core {

// A bundle moves entries between stores. It has this layout:
//
//   "kcache bundle N\n"   N is the format version
//   for each entry        its length (8 bytes, little-endian) and encode_entry()
//   a length of zero
//   32 bytes              SHA-256 of all that comes before
//
// In format 1, outputs are encoded by position, and in format 2 as tagged fields. Both are read.
inline constexpr int bundle_version = 2;

// Produces a bundle piece by piece. Call begin(), then add() for each entry, then end(); each call returns
// the next bytes of the file.
//
// Transfers owns one for each export. It is not thread-safe, and one administration thread at a time uses it.
class BundleWriter {
 public:
  std::string begin();
  std::string add(const Entry& entry);
  std::string end();

 private:
  std::string hashed(std::string bytes);
  Hasher hasher_;
};

// Reads the file from its start, passes each entry to `visit`, and returns the number of entries. It is safe
// on any bytes. The checksum comes last, so read a bundle once to check it and again to use it.
Result<uint64_t> read_bundle(int file, uint64_t max_entry_bytes, const std::function<Result<>(Entry)>& visit);

}  // namespace kcache::core
