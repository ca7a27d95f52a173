#pragma once

#include <string>

#include "common/tools/nvrtc/memory/compiler_heap.hpp"
#include "common/tools/worker_messages.hpp"

namespace kcache::core {

// Changes the file name of the program that NVRTC is compiling, in each copy that NVRTC has made of it.
class ProgramNameCopies {
 public:
  // `folder` is the start of the program's name, up to its last slash.
  explicit ProgramNameCopies(std::string folder) : folder_(std::move(folder)) {}

  // Finds the copies of the placeholder, and the references to them among `candidates`. Returns false if
  // NVRTC's memory is not as expected.
  bool attach(const CompilerHeap& heap, std::span<const FoundReference> candidates);
  // The name must be shorter than `file_name_room`.
  void rename(const std::string& file_name);
  bool is_named(std::string_view name) const;

  // Finds out whether the compiler has copied the name since, as it does for __FILE__, for a warning, or for
  // the module id. It notes the copies in module ids, which the next rename() changes too.
  SnapshotFit examine(const CompilerHeap& heap);

 private:
  // NVRTC keeps its in-memory files in a hash table with chains. These two have its layout.
  struct FileNode {
    FileNode* next;
    const char* const* name;
    uint32_t hash;
  };
  struct FileTable {
    uint32_t bucket_count;
    uint32_t node_count;
    FileNode** buckets;
  };

  uint32_t hash() const;
  FileNode* find_node(const CompilerHeap& heap, const FileTable& table) const;
  bool is_intact(const char* copy) const;

  const std::string folder_;
  // This is the only copy that kcache itself has, so that examine() finds none but the compiler's.
  std::string file_name_;
  std::vector<char*> copies_;
  // These are the references that end where a copy ends.
  std::vector<FoundReference> references_;
  // In these copies, an underscore stands for each character that is not a letter or a digit.
  std::vector<char*> copies_in_symbols_;
  FileTable* table_ = nullptr;
  FileNode* node_ = nullptr;
};

}  // namespace kcache::core
