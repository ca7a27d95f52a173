#include "client/cachectl/keep/listing.hpp"

#include <algorithm>
#include <charconv>

#include "client/process/process_context.hpp"
#include "common/base/record.hpp"
#include "common/base/text.hpp"

namespace kcache::core {

namespace {

constexpr size_t generation_digits = 12;
// Deletions, missed files and labels are forgotten after this many generations. A listing that is older is
// therefore ignored, as it could bring deleted files back.
constexpr uint64_t remembered_generations = 1000;

uint64_t generation_of(const std::string& label) {
  uint64_t generation = 0;
  std::from_chars(label.data(), label.data() + std::min(label.size(), generation_digits), generation);
  return generation;
}

bool has_only_plain_names(std::string_view path) {
  const std::string framed = std::string("/").append(path).append("/");
  return !has_nul(path) && !contains(framed, "//") && !contains(framed, "/./") && !contains(framed, "/../");
}

// Every reader must choose the same of two writes that did not see each other. A file outranks its deletion.
bool outranks(const KeptFile& one, const KeptFile& other) {
  if (one.generation != other.generation) return one.generation > other.generation;
  const auto rank = [](const KeptFile& file) {
    return std::tuple(file.modified_ns, file.mode, !file.was_missed);
  };
  return rank(one) > rank(other);
}

}  // namespace

uint64_t KeptFile::size() const {
  uint64_t sum = 0;
  for (const PackedPiece& piece : pieces) sum += piece.size;
  return sum;
}

bool KeptFile::is_same_as(const KeptFile& other) const {
  return mode == other.mode && modified_ns == other.modified_ns && link_target == other.link_target &&
         std::ranges::equal(pieces, other.pieces, {}, &PackedPiece::content, &PackedPiece::content);
}

const KeptFile* Listing::find(const std::string& path) const {
  const auto found = files_.find(path);
  return found == files_.end() ? nullptr : &found->second;
}

uint64_t Listing::generation() const {
  return included_labels_.empty() ? 0 : generation_of(*included_labels_.rbegin());
}

bool Listing::lacks(const std::string& label) const {
  return !included_labels_.contains(label) && generation_of(label) + remembered_generations > generation();
}

void Listing::merge(std::string_view encoded) {
  std::vector<std::string> labels;
  std::vector<KeptFile> files;
  RecordReader reader(encoded);
  reader(labels, files);
  if (!reader.complete()) return;
  included_labels_.insert(labels.begin(), labels.end());
  for (KeptFile& file : files) {
    if (!has_only_plain_names(file.path)) continue;
    const auto [known, is_new] = files_.try_emplace(file.path);
    if (is_new || outranks(file, known->second)) known->second = std::move(file);
  }
}

std::string Listing::change(std::vector<KeptFile> changes) {
  const uint64_t next = generation() + 1;
  const auto is_forgotten = [&](uint64_t generation) { return generation + remembered_generations < next; };
  std::erase_if(included_labels_,
                [&](const std::string& label) { return is_forgotten(generation_of(label)); });
  std::erase_if(files_, [&](const auto& item) {
    return (item.second.is_deleted() || item.second.was_missed) && is_forgotten(item.second.generation);
  });
  for (KeptFile& file : changes) {
    file.generation = next;
    KeptFile& known = files_[file.path];
    known = std::move(file);
  }
  std::string label = std::string(generation_digits, '0') + std::to_string(next);
  label = std::string(last_bytes(label, generation_digits)) + "-" + new_refresh_name();
  included_labels_.insert(label);
  return label;
}

std::string Listing::encode() const {
  RecordWriter writer;
  writer(std::vector(included_labels_.begin(), included_labels_.end()), files_.size());
  for (const auto& [path, file] : files_) writer(file);
  return writer.take();
}

bool stays_inside(const std::string& folder, const std::string& path, std::string_view target) {
  if (target.starts_with(folder + "/")) return has_only_plain_names(target.substr(folder.size() + 1));
  // Only a ".." at the start is sure to leave a real folder, and not another link.
  for (auto depth = std::ranges::count(path, '/'); depth > 0 && target.starts_with("../"); --depth)
    target.remove_prefix(3);
  if (target.starts_with("./")) target.remove_prefix(2);
  return has_only_plain_names(target);
}

}  // namespace kcache::core
