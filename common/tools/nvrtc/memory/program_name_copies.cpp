#include "common/tools/nvrtc/memory/program_name_copies.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "common/base/text.hpp"
#include "common/tools/daemon_link.hpp"
#include "common/tools/nvrtc/memory/placeholders.hpp"

namespace kcache::core {
namespace {

char as_in_symbol(char letter) {
  return is_letter_or_digit(letter) ? letter : '_';
}

}  // namespace

bool ProgramNameCopies::attach(const CompilerHeap& heap, std::span<const FoundReference> candidates) {
  file_name_ = file_name_placeholder();
  // The search is for the tag, because the letters before it are all the same.
  const std::string_view tag = std::string_view(file_name_).substr(file_name_room);
  for (char* place : heap.find(tag)) {
    char* copy = place - file_name_room;
    if (heap.holds(copy, file_name_.size()) && copy == file_name_) copies_.push_back(copy);
  }

  for (const FoundReference& reference : candidates) {
    if (reference.data != file_name_.data() && reference.text().ends_with(file_name_) &&
        reference.is_c_string())
      references_.push_back(reference);
  }

  for (uintptr_t& word : heap.words().first(heap.words().size() - 1)) {
    auto* table = reinterpret_cast<FileTable*>(&word);
    // This quickly passes over counts that are zero or absurd.
    constexpr uint32_t max_buckets = 1 << 22;
    if (table->bucket_count - 1 >= max_buckets || table->node_count - 1 >= max_buckets) continue;
    if (FileNode* node = find_node(heap, *table)) {
      if (table_ != nullptr) return false;
      table_ = table;
      node_ = node;
    }
  }
  return table_ != nullptr;
}

// Returns the program's node if this is a table that has it. Most candidates are no table at all, so every
// address is checked before it is followed, and every node must be in the right chain.
ProgramNameCopies::FileNode* ProgramNameCopies::find_node(const CompilerHeap& heap,
                                                          const FileTable& table) const {
  const auto is_readable = [&](const void* address, size_t size) {
    return reinterpret_cast<uintptr_t>(address) % alignof(void*) == 0 && heap.holds(address, size);
  };
  if (!is_readable(table.buckets, table.bucket_count * sizeof(void*))) return nullptr;
  FileNode* found = nullptr;
  uint32_t nodes = 0;
  for (uint32_t bucket = 0; bucket < table.bucket_count; ++bucket) {
    for (FileNode* node = table.buckets[bucket]; node != nullptr; node = node->next) {
      if (++nodes > table.node_count || !is_readable(node, sizeof *node) ||
          node->hash % table.bucket_count != bucket)
        return nullptr;
      if (is_readable(node->name, sizeof *node->name) &&
          heap.holds(*node->name, folder_.size() + file_name_.size()) && is_named(*node->name) &&
          node->hash == hash())
        found = node;
    }
  }
  return nodes == table.node_count ? found : nullptr;
}

void ProgramNameCopies::rename(const std::string& file_name) {
  // NVRTC has freed some copies, and their memory may be in use again.
  std::erase_if(copies_, [this](const char* copy) { return !is_intact(copy); });
  for (FoundReference& reference : references_)
    reference.replace({reference.data, reference.size - file_name_.size() + file_name.size()});
  const std::string_view placeholder = file_name_placeholder();
  for (char* copy : copies_) {
    placeholder.copy(copy, placeholder.size());
    std::memcpy(copy, file_name.c_str(), file_name.size() + 1);
  }
  for (char* copy : std::exchange(copies_in_symbols_, {})) {
    if (file_name.size() != file_name_.size()) report_unfit("the name has another length");
    if (std::ranges::equal(std::string_view(copy, file_name_.size()), file_name_, {}, {}, as_in_symbol))
      std::ranges::transform(file_name, copy, as_in_symbol);
  }
  explicit_bzero(file_name_.data(), file_name_.size());
  file_name_ = file_name;

  // The program moves to the chain for its new name.
  FileNode** link = &table_->buckets[node_->hash % table_->bucket_count];
  while (*link != node_) link = &(*link)->next;
  *link = node_->next;
  node_->hash = hash();
  node_->next = std::exchange(table_->buckets[node_->hash % table_->bucket_count], node_);
}

// A copy is intact if it has the present name, and after that what is left of the placeholder.
bool ProgramNameCopies::is_intact(const char* copy) const {
  const std::string_view placeholder = file_name_placeholder();
  const size_t used = std::min(file_name_.size() + 1, placeholder.size());
  return std::memcmp(copy, file_name_.c_str(), used) == 0 &&
         std::memcmp(copy + used, placeholder.data() + used, placeholder.size() + 1 - used) == 0;
}

bool ProgramNameCopies::is_named(std::string_view name) const {
  return name.starts_with(folder_) && name.substr(folder_.size()) == file_name_;
}

// The module id is in the symbols of all that has internal linkage. It looks like _00000000_4_k_cu_END. If
// the text so far defines an external function, NVRTC has made the id already, and END comes from that
// function's name. Otherwise it makes the id after it has read all of the source, and END has the process id.
SnapshotFit ProgramNameCopies::examine(const CompilerHeap& heap) {
  // These texts are on the stack, where the search does not find them.
  constexpr size_t room_for_number = 24;
  char name_in_id[file_name_room + room_for_number];
  const auto start =
      static_cast<size_t>(std::snprintf(name_in_id, room_for_number, "_%zu_", file_name_.size()));
  char* end = std::ranges::transform(file_name_, name_in_id + start, as_in_symbol).out;
  *end++ = '_';
  char process_id[room_for_number];
  std::snprintf(process_id, sizeof process_id, "_%d", getpid());

  for (char* place : heap.find({name_in_id, end})) {
    constexpr std::string_view zeros = "00000000";
    if (std::string_view(place - zeros.size(), zeros.size()) != zeros) return SnapshotFit::none;
    // Two compiles that had this process's id in common might not link together.
    const char* ending = place + (end - name_in_id);
    if (contains({ending, strnlen(ending, room_for_number)}, process_id)) return SnapshotFit::none;
    copies_in_symbols_.push_back(place + start);
  }

  const auto is_another_copy = [this](const char* place) {
    const bool is_known = (std::ranges::count(copies_, place) > 0 && is_intact(place)) ||
                          std::ranges::binary_search(copies_in_symbols_, place, std::less<const char*>());
    return !is_letter_or_digit(place[file_name_.size()]) && !is_known;
  };
  if (std::ranges::any_of(heap.find(file_name_), is_another_copy)) return SnapshotFit::same_name;
  return copies_in_symbols_.empty() ? SnapshotFit::any_name : SnapshotFit::same_length;
}

// This is NVRTC's hash function for the names of files.
uint32_t ProgramNameCopies::hash() const {
  constexpr uint32_t multiplier = 33;
  uint32_t value = 0;
  for (const std::string* part : {&folder_, &file_name_}) {
    for (const char letter : *part) value = value * multiplier + static_cast<uint32_t>(letter);
  }
  return value;
}

}  // namespace kcache::core
