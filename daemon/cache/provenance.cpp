#include "daemon/cache/provenance.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "common/nvrtc_options.hpp"

namespace kcache::core {
namespace {

uint64_t fingerprint(const Digest& digest) {
  return DigestHash()(digest);
}

std::vector<std::string> without_arch(const std::vector<std::string>& options) {
  std::vector<std::string> rest;
  for (const NvrtcOption& option : scan_options(options)) {
    if (option.kind == OptionKind::architecture) continue;
    for (size_t part = 0; part < option.count; ++part) rest.push_back(options[option.first + part]);
  }
  return rest;
}

class Comparison {
 public:
  void value(const char* what, const std::string& now, const std::string& before) {
    if (now != before) add(what, now + ", not " + before);
  }

  void list(const char* what, const std::vector<std::string>& now, const std::vector<std::string>& before,
            const PathMap& paths = {}, const PathMap& old_paths = {}) {
    const size_t count = found.size();

    for (const std::string& one : now) {
      if (std::count(before.begin(), before.end(), one) == 0)
        add(what, with_real_folder(paths, one) + " is new");
    }
    for (const std::string& one : before) {
      if (std::count(now.begin(), now.end(), one) == 0)
        add(what, with_real_folder(old_paths, one) + " is gone");
    }
    if (found.size() == count && now != before) add(what, "the same, in another order or number");
  }

  void contents(const char* what, const std::vector<Fingerprint>& now,
                const std::vector<Fingerprint>& before) {
    std::vector<std::string> names;
    std::vector<std::string> old_names;
    std::map<std::string, uint64_t> old_values;
    for (const Fingerprint& one : before) old_values[old_names.emplace_back(one.name)] = one.value;
    for (const Fingerprint& one : now) {
      const auto old = old_values.find(names.emplace_back(one.name));
      if (old != old_values.end() && old->second != one.value) add(what, one.name + " has other content");
    }
    list(what, names, old_names);
  }

  void add(const char* what, const std::string& detail) {
    if (found.size() < 200) found.push_back({what, detail.substr(0, 4096)});
  }

  std::vector<Difference> found;
};

std::map<std::string_view, uint64_t> outcomes_of(const Entry& entry) {
  std::map<std::string_view, uint64_t> outcomes;
  size_t index = 0;
  for (const std::string_view path : entry.probes) {
    if (index < entry.provenance.outcomes.size()) outcomes[path] = entry.provenance.outcomes[index++];
  }
  return outcomes;
}

void compare_files(const Entry& entry, const Entry& nearest, const PathMap& paths, Comparison& comparison) {
  const auto is_file = [](uint64_t outcome) {
    return static_cast<FileKind>(outcome & 0xff) == FileKind::regular;
  };
  const auto before = outcomes_of(nearest);
  for (const auto& [path, outcome] : outcomes_of(entry)) {
    const auto old = before.find(path);
    if (old == before.end() || old->second == outcome) continue;
    const char* change = !is_file(outcome)      ? " is gone or cannot be read"
                         : is_file(old->second) ? " has other content"
                                                : " is new";
    comparison.add("header", paths.to_real(path) + change);
  }
}

std::string toolkit_name(const Digest& key, const Toolkits::List& toolkits) {
  const std::string digits = key.hex().substr(0, 12);
  for (const auto& toolkit : toolkits) {
    if (toolkit->key() == key)
      return name_of(toolkit->info().tool) + " " + toolkit->compiler().version() + " (" + digits + ")";
  }
  return digits + ", which the daemon no longer has";
}

}  // namespace

void record_provenance(const Order& order, const std::vector<Outcome>& outcomes, Entry& entry) {
  const Request& request = *order.request;
  Provenance& made = entry.provenance;
  made.invocation = order.plan.invocation;
  made.invocation.options = without_arch(made.invocation.options);
  made.name_expressions = request.name_expressions;
  for (const auto& set : request.header_sets) {
    for (const Header& header : set->headers)
      made.contents.push_back({header.name, fingerprint(content_digest(header.text))});
  }
  Hasher source;
  source.field("source", request.source.digest());
  for (const LinkInput& input : request.inputs) {
    made.contents.push_back({input.name, fingerprint(input.content.digest())});
    source.field("input", input.content.digest());
  }
  entry.info.source = source.finish();
  entry.info.rest = content_digest(encode_record(made));
  made.folders = order.plan.paths.folders();
  for (const Outcome& outcome : outcomes)
    made.outcomes.push_back(fingerprint(outcome.content) << 8 | static_cast<uint8_t>(outcome.kind));
}

int distance(const EntryInfo& one, const EntryInfo& other) {
  const auto weigh = [](bool differs, int weight) { return differs ? weight : 0; };
  return weigh(one.source != other.source, 16) + weigh(one.name != other.name && one.rest != other.rest, 8) +
         weigh(one.rest != other.rest, 2) + weigh(one.arch != other.arch, 2) +
         weigh(one.driver != other.driver, 2) + weigh(one.toolkit != other.toolkit, 2);
}

uint64_t Counters::*reason_for_miss(const EntryInfo& info, const std::vector<EntryInfo>& relatives) {
  const auto nearest = std::min_element(
      relatives.begin(), relatives.end(),
      [&](const auto& one, const auto& other) { return distance(info, one) < distance(info, other); });
  if (nearest == relatives.end()) return &Counters::miss_new_source;
  if (nearest->toolkit != info.toolkit) return &Counters::miss_toolkit;
  if (nearest->driver != info.driver) return &Counters::miss_driver;
  if (nearest->arch != info.arch) return &Counters::miss_arch;
  return nearest->request != info.request ? &Counters::miss_options : &Counters::miss_files;
}

std::vector<Difference> differences(const Entry& entry, const Entry& nearest,
                                    const Toolkits::List& toolkits) {
  const Provenance& now = entry.provenance;
  const Provenance& before = nearest.provenance;
  const PathMap paths = PathMap::of_folders(now.folders);
  const bool is_link = now.invocation.name.empty();
  Comparison comparison;
  comparison.value("toolkit", toolkit_name(entry.info.toolkit, toolkits),
                   toolkit_name(nearest.info.toolkit, toolkits));
  comparison.value("driver", entry.info.driver, nearest.info.driver);
  comparison.value("architecture", entry.info.arch, nearest.info.arch);
  if (entry.info.source != nearest.info.source && !is_link) comparison.add("source", "the text differs");
  if (now.invocation.name != before.invocation.name)
    comparison.add("name", entry.info.name + ", not " + nearest.info.name);
  comparison.list("option", now.invocation.options, before.invocation.options, paths,
                  PathMap::of_folders(before.folders));
  comparison.list("name expression", now.name_expressions, before.name_expressions);
  comparison.contents(is_link ? "input" : "header", now.contents, before.contents);
  comparison.value("directory", now.invocation.working_directory + now.invocation.pwd,
                   before.invocation.working_directory + before.invocation.pwd);
  compare_files(entry, nearest, paths, comparison);
  if (comparison.found.empty())
    comparison.add("header",
                   "an included file has another time, or is no longer one and the same file as another");
  return comparison.found;
}

std::string with_real_folder(const PathMap& paths, const std::string& option) {
  std::string real = paths.restore_in(option + '/');
  if (real.ends_with('/')) real.pop_back();
  return real;
}

}  // namespace kcache::core
