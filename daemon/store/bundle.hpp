#pragma once

#include <functional>

#include "daemon/store/bundle_index.hpp"

namespace kcache::core {

// A bundle moves entries between stores. It has this layout:
//
//   "kcache bundle N\n"   N is the format version
//   for each entry        its length (8 bytes, little-endian) and encode_entry()
//   a length of zero
//   the index             its length, and the record of a BundleIndex followed by its `own_scopes`
//   40 bytes              that length again, and the record's content_digest()
//   32 bytes              SHA-256 of all that comes before
//
// Formats 1 and 2 have no index, and so lack those two parts. Format 1 encodes outputs by position, and the
// later ones as tagged fields. Format 3 has no `own_scopes`. All are read.
inline constexpr int bundle_version = 4;

// An entry as a bundle holds it. Making this is most of the work of writing a bundle, and any thread may.
struct PackedEntry {
  explicit PackedEntry(const Entry& entry);

  EntryInfo info;
  std::string bytes;
  // Its offset is not known yet.
  BundleRow row;
};

// Produces a bundle piece by piece. Call begin(), then add() for each entry, then end(); each call returns
// the next bytes of the file.
class BundleWriter {
 public:
  std::string begin();
  std::string add(const Entry& entry);
  // Does the same, and appends those bytes to `into`.
  void add(const PackedEntry& entry, std::string& into);
  // `toolkits` should have those of all the entries.
  std::string end(std::vector<BundleToolkit> toolkits, const std::vector<Digest>& own_scopes = {});

 private:
  std::string hashed(std::string bytes);
  Hasher hasher_;
  uint64_t size_ = 0;
  BundleIndex index_;
};

// Returns the size of a file that is still being written, once that is at least `wanted` or will not grow.
using AwaitSize = std::function<uint64_t(uint64_t wanted)>;

// Reads the file from its start, checks all of it, and returns the number of entries. It is safe on any
// bytes.
Result<uint64_t> check_bundle(int file, uint64_t max_entry_bytes, const AwaitSize& await_size = nullptr);

// Passes each entry to `visit`, and returns their number. It is safe on any bytes too, but leaves the
// checksum to check_bundle(), which must come first.
Result<uint64_t> read_bundle(int file, uint64_t max_entry_bytes, const std::function<Result<>(Entry)>& visit);

// Returns the index of a bundle, and is safe on any bytes. A bundle of an earlier format is read and checked
// whole to make one, and that has no toolkits.
Result<BundleIndex> read_bundle_index(int file, uint64_t max_entry_bytes);

// Returns nothing if the entry is damaged. Any number of threads may read one file at once.
std::optional<Entry> read_bundle_entry(int file, const BundleRow& row);
// Reads only the start of the entry, and so cannot check it.
std::optional<EntryInfo> read_bundle_info(int file, const BundleRow& row);

}  // namespace kcache::core
