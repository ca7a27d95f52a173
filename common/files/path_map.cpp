#include "common/files/path_map.hpp"

#include <algorithm>
#include <filesystem>
#include <unordered_map>

#include "common/base/text.hpp"
#include "common/files/name_probes.hpp"

namespace kcache::core {
namespace {

constexpr std::string_view padding = "/_/_/_/_";
constexpr int padding_depth = padding.size() / 2;
constexpr size_t shortest_digest = 32;
constexpr std::string_view hidden_digest = ".kcache-digest";
constexpr const char* hidden_digest_in_symbols = "__kcache_digest";

std::string with_slash(std::string_view directory) {
  std::string text(directory);
  if (!text.empty() && !text.ends_with('/')) text += '/';
  return text;
}

// Returns the most levels that a relative path rises above its start, such as 1 for "a/../../b".
int levels_up(std::string_view path) {
  int depth = 0;
  int highest = 0;
  while (!path.empty()) {
    const std::string_view part = path.substr(0, path.find('/'));
    if (part == "..") {
      --depth;
      highest = std::max(highest, -depth);
    } else if (!part.empty() && part != ".") {
      ++depth;
    }
    path.remove_prefix(std::min(part.size() + 1, path.size()));
  }
  return highest;
}

}  // namespace

bool PathMap::is_in_padding(std::string_view path) {
  if (!path.starts_with(stand_in_prefix)) return false;
  path.remove_prefix(std::min(path.find('/', stand_in_prefix.size()), path.size()));
  return !path.starts_with(padding) || !path.substr(padding.size()).starts_with('/');
}

std::string_view PathMap::stand_in_of(std::string_view path) {
  if (!path.starts_with(stand_in_prefix) || is_in_padding(path)) return {};
  const size_t end = path.find('/', stand_in_prefix.size()) + padding.size() + 1;
  const bool has_hidden_name = path.substr(end).starts_with(hidden_digest);
  return path.substr(0, end + (has_hidden_name ? hidden_digest.size() : 0));
}

std::string PathMap::hide(std::string_view label, std::string_view directory) {
  std::string stand_in = std::string(stand_in_prefix).append(label).append(padding);
  roots_.push_back({stand_in + '/', with_slash(directory)});
  hides_working_directory_ = hides_working_directory_ || directory.empty();
  return stand_in;
}

std::string PathMap::hide_program(std::string_view path, HiddenName hidden) {
  // The hidden part of the file name runs from `start` to `end`.
  const size_t start = path.rfind('/') + 1;
  size_t end = std::min(path.find_first_not_of("0123456789abcdef", start), path.size());
  if (hidden == HiddenName::none || end - start < shortest_digest) end = start;
  if (hidden == HiddenName::whole) end = path.size();
  const std::string folder = hide("src", path.substr(0, start)) + '/';
  program_ending_ = path.substr(start - 1);
  hides_file_name_ = end > start;
  if (!hides_file_name_) {
    program_ = folder + std::string(path.substr(start));
    return program_;
  }
  // root_of() takes the first root that matches, so the hidden name goes before its folder.
  roots_.insert(roots_.end() - 1, {folder + std::string(hidden_digest), std::string(path.substr(0, end))});
  program_ = folder + std::string(hidden_digest).append(path.substr(end));
  return program_;
}

bool PathMap::has_symbol_of_hidden_name(std::string_view text) {
  return contains(text, hidden_digest_in_symbols);
}

void PathMap::show(std::string_view directory) {
  if (directory.starts_with('/')) roots_.push_back({with_slash(directory), with_slash(directory)});
}

const PathMap::Root* PathMap::root_of(std::string_view path) const {
  // There may be hundreds of stand-ins, and most differ in the first or the second digit of their number.
  constexpr size_t digit = stand_in_prefix.size() + 1;
  for (const Root& root : roots_) {
    if (root.seen.size() > path.size()) continue;
    if (root.seen.size() > digit + 1 &&
        (root.seen[digit] != path[digit] || root.seen[digit + 1] != path[digit + 1]))
      continue;
    if (path.starts_with(root.seen)) return &root;
  }
  return nullptr;
}

PathList PathMap::to_real(const PathList& paths) const {
  PathList real;
  for (const std::string_view path : paths) {
    if (const Root* root = root_of(path)) {
      real.add(root->real, path.substr(root->seen.size()));
    } else {
      // The client's answer for a name probe is not used, so it is sent nothing that another user has chosen.
      real.add(is_name_probe(path) ? name_probe_prefix : path);
    }
  }
  return real;
}

std::string PathMap::to_real(std::string_view path) const {
  const Root* root = root_of(path);
  if (root == nullptr) return std::string(path);
  return root->real + std::string(path.substr(root->seen.size()));
}

uint64_t PathMap::real_size(const PathList& paths) const {
  uint64_t size = paths.packed().size();
  for (const std::string_view path : paths) {
    if (const Root* root = root_of(path)) size = size + root->real.size() - root->seen.size();
  }
  return size;
}

uint64_t PathMap::restored_size(std::string_view log) const {
  uint64_t size = log.size();
  for (size_t at = log.find(stand_in_prefix); at != std::string_view::npos;
       at = log.find(stand_in_prefix, at + 1)) {
    if (const Root* root = root_of(log.substr(at))) size += root->real.size();
  }
  return size;
}

std::string_view PathMap::prefix_of(std::string_view path, size_t real_length) const {
  const Root* root = root_of(path);
  if (root == nullptr) return path.substr(0, real_length);
  return path.substr(0, root->seen.size() + real_length - std::min(real_length, root->real.size()));
}

std::string PathMap::restore_in(std::string_view log) const {
  std::string restored;
  for (size_t at = log.find(stand_in_prefix); at != std::string_view::npos; at = log.find(stand_in_prefix)) {
    restored += log.substr(0, at);
    log.remove_prefix(at);
    if (const Root* root = root_of(log)) {
      restored += root->real;
      log.remove_prefix(root->seen.size());
    } else {
      restored += stand_in_prefix;
      log.remove_prefix(stand_in_prefix.size());
    }
  }
  return restored.append(log);
}

bool PathMap::is_inside(std::string_view path) const {
  if (!path.starts_with('/')) return levels_up(path) == 0;
  if (is_name_probe(path)) return true;
  return std::any_of(roots_.begin(), roots_.end(), [&](const Root& root) {
    return path.starts_with(root.seen) && levels_up(path.substr(root.seen.size())) == 0;
  });
}

bool PathMap::are_all_inside(const PathList& paths) const {
  for (const std::string_view path : paths) {
    if (!is_inside(path)) return false;
  }
  return true;
}

bool PathMap::is_faithful(std::string_view path) const {
  if (!path.starts_with('/')) return !hides_working_directory_ || levels_up(path) <= padding_depth;
  if (!path.starts_with(stand_in_prefix)) return true;
  const Root* root = root_of(path);
  return root != nullptr && levels_up(path.substr(root->seen.size())) <= padding_depth;
}

bool PathMap::may_name_program(std::string_view name) const {
  return !program_.empty() && name.ends_with(program_ending_) && name != program_;
}

std::optional<std::string> PathMap::namesake_in(const PathList& probes,
                                                std::span<const ProbeOutcome> outcomes) const {
  bool hides = false;
  bool has_dot_dot = contains(probes.packed(), "../");
  for (const Root& root : roots_) {
    hides = hides || (root.seen != root.real && !root.real.empty());
    has_dot_dot = has_dot_dot || contains(root.real, "../");
  }
  if (!hides || (!has_dot_dot && program_.empty())) return std::nullopt;
  // After a symbolic link, ".." leads elsewhere than its text says. So two different files can have the same
  // name once that is resolved as text.
  std::unordered_map<std::string, uint32_t> file_named;
  size_t index = 0;
  for (const std::string_view path : probes) {
    const ProbeOutcome& outcome = outcomes[index++];
    if (may_name_program(path)) return to_real(path);
    if (!has_dot_dot || outcome.kind != FileKind::regular) continue;
    std::string name = to_real(path);
    if (contains(name, "./") || contains(name, "//")) name = std::filesystem::path(name).lexically_normal();
    const auto first_with_name = file_named.try_emplace(std::move(name), outcome.same_as).first;
    if (first_with_name->second != outcome.same_as) return to_real(path);
  }
  return std::nullopt;
}

std::vector<std::string> PathMap::folders() const {
  std::vector<std::string> folders;
  for (const Root& root : roots_) folders.insert(folders.end(), {root.seen, root.real});
  return folders;
}

PathMap PathMap::of_folders(const std::vector<std::string>& folders) {
  PathMap map;
  for (size_t index = 0; index + 1 < folders.size(); index += 2) {
    if (!folders[index].empty()) map.roots_.push_back({folders[index], folders[index + 1]});
  }
  return map;
}

Error namesake_error(const std::string& path) {
  return Error::unsupported("NVRTC may take " + in_quotes(path) +
                            " for another file by its name. Use exact paths");
}

}  // namespace kcache::core
