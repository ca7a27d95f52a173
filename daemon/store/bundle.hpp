#pragma once

#include <functional>

#include "daemon/store/records.hpp"

namespace kcache::core {

// A bundle moves entries between stores. It is:
//
//   "kcache bundle N\n"   N is the format version
//   for each entry        its length (8 bytes, little-endian) and encode_entry()
//   a length of zero
//   32 bytes              SHA-256 of all that comes before
inline constexpr int bundle_version = 1;

// Each call gives the next bytes of the file.
class BundleWriter {
 public:
  std::string begin();
  std::string add(const Entry& entry);
  std::string end();

 private:
  std::string hashed(std::string bytes);
  Hasher hasher_;
};

// Reads the file from its start, and is safe on any bytes. The checksum comes last, so read it once to
// check it, and again to use it. Returns the number of entries.
Result<uint64_t> read_bundle(int file, uint64_t max_entry_bytes, const std::function<Result<>(Entry)>& visit);

}  // namespace kcache::core
