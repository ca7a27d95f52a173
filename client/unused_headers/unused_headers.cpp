#include "client/unused_headers/unused_headers.hpp"

#include <map>
#include <unordered_map>

#include "client/process/fork_safety.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/files/include_lines.hpp"
#include "common/request/compile_output.hpp"
#include "common/tools/nvrtc/input/nvrtc_input.hpp"
#include "common/tools/nvrtc/input/nvrtc_options.hpp"

namespace kcache::core {
namespace {

using HeaderSets = NvrtcInput::HeaderSets;

constexpr std::string_view unused_mark = "kcache_left_out_header_";
// Each wrong guess costs a compile that fails, and a lookup on every hit. After this many, all headers are
// sent.
constexpr int max_wrong_guesses = 3;
constexpr uint64_t max_remembered_bytes = 64 * mebibyte;

// Headers are matched by the last part of their names, since an #include line may spell the folders in many
// ways.
void add_included_names(std::string_view text, std::vector<std::string>& names) {
  for (const IncludeLine& line : include_lines(text, SIZE_MAX)) names.push_back(file_name(line.name));
}

std::string left_out_text(size_t number) {
  return "#error " + std::string(unused_mark) + std::to_string(number) + "_\n";
}

// Returns the sets with only those texts that the names lead to. A set that loses nothing stays the same
// object.
HeaderSets keep_reachable(const HeaderSets& sets, std::vector<std::string> names) {
  std::unordered_multimap<std::string, const Header*> unreached;
  for (const auto& set : sets) {
    for (const Header& header : set->headers) unreached.emplace(file_name(header.name), &header);
  }
  while (!names.empty()) {
    const auto [first, last] = unreached.equal_range(names.back());
    names.pop_back();
    for (auto reached = first; reached != last; ++reached) add_included_names(reached->second->text, names);
    unreached.erase(first, last);
  }
  HeaderSets kept;
  size_t number = 0;
  for (const auto& set : sets) {
    std::vector<Header> headers;
    bool is_whole = true;
    for (const Header& header : set->headers) {
      const bool is_used = !unreached.contains(file_name(header.name));
      headers.push_back({header.name, is_used ? header.text : left_out_text(number)});
      is_whole = is_whole && is_used;
      ++number;
    }
    kept.push_back(is_whole ? set : HeaderSet::of(std::move(headers)));
  }
  return kept;
}

// A header set is hashed once however many sources use it. This table keeps that so for what is left of it.
struct KeptSets {
  std::map<std::string, HeaderSets> by_question;
  uint64_t bytes = 0;
};

ProcessWide<KeptSets> kept_sets;

HeaderSets remembered_reachable(const HeaderSets& sets, std::vector<std::string> names) {
  std::string question;
  for (const auto& set : sets) question += set->digest.view();
  for (const std::string& name : names) question.append(1, '/').append(name);
  if (const auto table = kept_sets.lock(); table->by_question.contains(question))
    return table->by_question.at(question);

  HeaderSets kept = keep_reachable(sets, std::move(names));
  uint64_t bytes = question.size() + kibibyte;
  for (const auto& set : kept) bytes += set->size + set->headers.size() * sizeof(Header);
  // A full table is freed after the lock is released.
  KeptSets full;
  const auto table = kept_sets.lock();
  if (table->bytes + bytes > max_remembered_bytes) std::swap(*table, full);
  table->bytes += bytes;
  table->by_question.emplace(std::move(question), kept);
  return kept;
}

void choose_sent_sets(Request& request) {
  NvrtcInput& input = nvrtc_input(request);
  std::vector<std::string> names = input.needed_headers;
  add_included_names(input.source.text, names);
  for (const NvrtcOption& option : scan_options(request.options)) {
    if (option.kind == OptionKind::pre_include) names.push_back(file_name(option.value));
  }
  input.sent_header_sets = remembered_reachable(input.header_sets, std::move(names));
}

// Returns the header whose #error line is in the log, or null.
const Header* header_named_in(std::string_view log, const HeaderSets& sets) {
  const size_t digits = log.find(unused_mark) + unused_mark.size();
  size_t number = std::strtoul(std::string(log.substr(digits, 20)).c_str(), nullptr, 10);
  for (const auto& set : sets) {
    if (number < set->headers.size()) return &set->headers[number];
    number -= set->headers.size();
  }
  return nullptr;
}

bool send_needed_header(Request& request, const CompileOutput& output) {
  NvrtcInput& input = nvrtc_input(request);
  if (input.sent_header_sets.empty() || !contains(output.log, unused_mark)) return false;
  const Header* needed = header_named_in(output.log, input.header_sets);
  if (needed == nullptr || input.needed_headers.size() == max_wrong_guesses) {
    input.sent_header_sets.clear();
    return true;
  }
  input.needed_headers.push_back(file_name(needed->name));
  choose_sent_sets(request);
  return true;
}

}  // namespace

void leave_out_unused_headers(Request& request) {
  if (nvrtc_input(request).header_sets.empty()) return;
  choose_sent_sets(request);
  request.revise = send_needed_header;
}

}  // namespace kcache::core
