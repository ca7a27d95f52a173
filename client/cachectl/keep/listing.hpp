#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/base/digest.hpp"

// A kept folder is stored as packs, which hold the content of many files, and as listings, which say where
// each file's content lies. No lock spans nodes. So a listing never changes: each save adds one under a new
// label, with all that its writer knows. A reader merges those that no other includes.
namespace kcache::core {

struct PackedPiece {
  Digest content;
  Digest pack;
  uint64_t offset = 0;
  uint64_t size = 0;

  void fields(auto& archive) { archive(content, pack, offset, size); }
};

struct KeptFile {
  // This is relative to the kept folder.
  std::string path;
  // This is the generation of the listing that has changed the file. The highest counts.
  uint64_t generation = 0;
  // This is st_mode, with the kind of file. It is zero if the job has deleted the file.
  uint32_t mode = 0;
  int64_t modified_ns = 0;
  std::vector<PackedPiece> pieces = {};
  std::string link_target = {};
  // A run has not found a pack of this file. It may have been evicted, or be on its way or out of reach, and
  // no node can tell which. So the file is restored if that is possible, and the others are even if not.
  bool was_missed = false;

  bool is_deleted() const { return mode == 0; }
  uint64_t size() const;
  // Neither the generation nor the place of the content counts.
  bool is_same_as(const KeptFile& other) const;

  // This is a stored form. A new field, here or in a piece, needs a new name for the listings in
  // kept_store.cpp.
  void fields(auto& archive) {
    archive(path, generation, mode, modified_ns, pieces, link_target, was_missed);
  }
};

class Listing {
 public:
  using Files = std::map<std::string, KeptFile>;

  const Files& files() const { return files_; }
  const KeptFile* find(const std::string& path) const;

  // Returns whether the stored listing with this label may have anything that this one lacks. Ask for the
  // labels in falling order, since a listing includes only lower ones.
  bool lacks(const std::string& label) const;
  // Ignores a listing that is damaged, and each path that is not a row of plain names.
  void merge(std::string_view encoded);

  // Begins a new generation with these changes, and returns the label to store it under.
  std::string change(std::vector<KeptFile> changes);
  std::string encode() const;

 private:
  uint64_t generation() const;

  Files files_;
  // A label is a generation, which is one more than any that its writer had read, and some random digits. So
  // no clock is trusted.
  std::set<std::string> included_labels_;
};

// Returns whether a link at `path` with this target leads to a place in the folder, whatever other links
// that pass this test lie on the way.
bool stays_inside(const std::string& folder, const std::string& path, std::string_view target);

}  // namespace kcache::core
