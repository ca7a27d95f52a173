#include "daemon/compile/provenance.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "common/base/text.hpp"
#include "common/files/name_probes.hpp"
#include "common/tools/list/tool_list.hpp"
#include "daemon/store/labels.hpp"

namespace kcache::core {
namespace {

using Part = Difference::Part;
using Kind = Difference::Kind;

struct PartNames {
  std::string_view what;
  // These stand before one element of the part's list, and for all of them.
  std::string_view element = {};
  std::string_view elements = {};
};

PartNames names_of(Part part) {
  switch (part) {
    case Part::toolkit: return {"toolkit"};
    case Part::driver: return {"driver"};
    case Part::architecture: return {"architecture"};
    case Part::source: return {"source"};
    case Part::name: return {"name"};
    case Part::option: return {"option", "the flag ", "the flags"};
    case Part::name_expression: return {"name expression", "the name expression ", "the name expressions"};
    case Part::header: return {"header", "", "the headers"};
    case Part::input: return {"input", "", "the inputs"};
    case Part::key: return {"key", "the key's part ", "the key's parts"};
    case Part::label: return {"label"};
    case Part::directory: return {"directory"};
  }
  return {};
}

// These two bound the size of an explanation.
constexpr size_t max_differences = 200;
constexpr size_t max_difference_bytes = 4096;
// A toolkit is shown with this many digits of its key.
constexpr size_t toolkit_key_digits = 12;

// A recorded outcome has the FileKind in its lowest byte, and the file's fingerprint above that.
constexpr int outcome_kind_bits = 8;
constexpr uint64_t outcome_kind_mask = 0xff;

uint64_t fingerprint(const Digest& digest) {
  return DigestHash()(digest);
}

std::vector<std::string> without_arch(const Tool& tool, const std::vector<std::string>& options) {
  std::vector<std::string> rest;
  auto next = options.begin();
  for (const ArchOption& option : tool.arch_options(options)) {
    const auto first = options.begin() + static_cast<ptrdiff_t>(option.first);
    rest.insert(rest.end(), next, first);
    next = first + static_cast<ptrdiff_t>(option.count);
  }
  rest.insert(rest.end(), next, options.end());
  return rest;
}

// Collects the differences between two entries.
class Comparison {
 public:
  void value(Part part, const std::string& now, const std::string& before) {
    if (now != before) add(part, Kind::value, now + ", not " + before);
  }

  void list(Part part, const std::vector<std::string>& now, const std::vector<std::string>& before,
            const PathMap& paths = {}, const PathMap& old_paths = {}) {
    const size_t count = found.size();

    const std::unordered_set<std::string_view> all_now(now.begin(), now.end());
    const std::unordered_set<std::string_view> all_before(before.begin(), before.end());
    for (const std::string& one : now) {
      if (!all_before.contains(one)) add(part, Kind::element, with_real_folder(paths, one) + " is new");
    }
    for (const std::string& one : before) {
      if (!all_now.contains(one)) add(part, Kind::element, with_real_folder(old_paths, one) + " is gone");
    }
    if (found.size() == count && now != before)
      add(part, Kind::order, "the same, in another order or number");
  }

  void contents(Part part, const std::vector<Fingerprint>& now, const std::vector<Fingerprint>& before) {
    std::vector<std::string> names;
    std::vector<std::string> old_names;
    std::map<std::string, uint64_t> old_values;
    for (const Fingerprint& one : before) {
      old_names.push_back(one.name);
      old_values[one.name] = one.value;
    }
    for (const Fingerprint& one : now) {
      names.push_back(one.name);
      const auto old = old_values.find(one.name);
      if (old != old_values.end() && old->second != one.value)
        add(part, Kind::element, one.name + " has other content");
    }
    list(part, names, old_names);
  }

  void add(Part part, Kind kind, const std::string& detail) {
    if (found.size() < max_differences) found.push_back({part, kind, detail.substr(0, max_difference_bytes)});
  }

  std::vector<Difference> found;
};

std::map<std::string_view, uint64_t> outcomes_of(const Entry& entry) {
  std::map<std::string_view, uint64_t> outcomes;
  size_t index = 0;
  for (const std::string_view path : entry.probes) {
    if (index == entry.provenance.outcomes.size()) break;
    outcomes[path] = entry.provenance.outcomes[index];
    ++index;
  }
  return outcomes;
}

// An input of a supplied result need not be a file. It may be a variable, for one.
const char* describe_change(bool is_supplied, uint64_t outcome, uint64_t old_outcome) {
  const auto is_file = [](uint64_t recorded) {
    return static_cast<FileKind>(recorded & outcome_kind_mask) == FileKind::regular;
  };
  if (!is_file(outcome)) return is_supplied ? " is gone" : " is gone or cannot be read";
  if (is_file(old_outcome)) return is_supplied ? " has changed" : " has other content";
  return " is new";
}

void compare_files(const Entry& entry, const Entry& nearest, const PathMap& paths, Comparison& comparison) {
  const auto before = outcomes_of(nearest);
  for (const auto& [path, outcome] : outcomes_of(entry)) {
    const auto old = before.find(path);
    if (old == before.end() || old->second == outcome) continue;
    if (path.starts_with(name_used_prefix)) {
      comparison.add(Part::directory, Kind::clause,
                     paths.restore_in(path.substr(name_used_prefix.size())) +
                         " is in the code, through __FILE__ or an assert");
      continue;
    }
    comparison.add(entry.info.is_supplied() ? Part::input : Part::header, Kind::element,
                   paths.restore_in(path) + describe_change(entry.info.is_supplied(), outcome, old->second));
  }
}

std::string toolkit_name(const Digest& key, const Toolkits::List& toolkits) {
  const std::string digits = key.hex().substr(0, toolkit_key_digits);
  for (const auto& toolkit : toolkits) {
    if (toolkit->key() == key)
      return toolkit->tool().name() + " " + toolkit->compiler().version() + " (" + digits + ")";
  }
  return digits + ", which this daemon does not have";
}

}  // namespace

void record_provenance(const ResolvedRequest& resolved, const std::vector<ProbeOutcome>& outcomes,
                       Entry& entry) {
  const Request& request = *resolved.request;
  Provenance& made = entry.provenance;
  made.invocation = resolved.plan.invocation;
  made.invocation.options = without_arch(resolved.tool(), made.invocation.options);
  made.name_expressions = request.name_expressions;
  const InputSummary input = resolved.tool().summarize(request);
  for (const auto& [name, digest] : input.parts) made.contents.push_back({name, fingerprint(digest)});
  entry.info.source = input.source;
  entry.info.rest = content_digest(encode_record(made));
  made.folders = resolved.plan.paths.folders();
  record_outcomes(outcomes, made);
}

void record_key_parts(const std::vector<KeyPart>& parts, const Digest& scope, Provenance& made) {
  for (const auto& [name, digest] : parts)
    made.contents.push_back(
        {name, fingerprint(Hasher().field("scope", scope).field("part", digest).finish())});
}

void record_outcomes(const std::vector<ProbeOutcome>& outcomes, Provenance& made) {
  for (const ProbeOutcome& outcome : outcomes)
    made.outcomes.push_back(fingerprint(outcome.content) << outcome_kind_bits |
                            static_cast<uint8_t>(outcome.kind));
}

bool has_made_up_name(const EntryInfo& info) {
  return !info.is_supplied() && is_made_up_name(info.name);
}

int distance(const EntryInfo& one, const EntryInfo& other) {
  // Another source weighs most, then another name, and then each of the other fields.
  constexpr int source_weight = 16;
  constexpr int name_weight = 8;
  constexpr int field_weight = 2;
  int sum = 0;
  if (one.source != other.source) sum += source_weight;
  if (one.name != other.name && one.rest != other.rest) sum += name_weight;
  if (one.rest != other.rest) sum += field_weight;
  if (one.arch != other.arch) sum += field_weight;
  if (one.driver != other.driver) sum += field_weight;
  if (one.toolkit != other.toolkit) sum += field_weight;
  return sum;
}

uint64_t Counters::*reason_for_miss(const EntryInfo& info, const std::vector<EntryInfo>& relatives) {
  const auto nearest = std::min_element(
      relatives.begin(), relatives.end(),
      [&](const auto& one, const auto& other) { return distance(info, one) < distance(info, other); });
  if (nearest == relatives.end()) return &Counters::miss_new_source;
  if (nearest->toolkit != info.toolkit) return &Counters::miss_toolkit;
  if (nearest->driver != info.driver) return &Counters::miss_driver;
  if (nearest->arch != info.arch) return &Counters::miss_arch;
  if (nearest->request != info.request) return &Counters::miss_options;
  return &Counters::miss_files;
}

std::string_view Difference::what() const {
  return names_of(part).what;
}

std::string Difference::as_cause() const {
  const PartNames names = names_of(part);
  switch (kind) {
    case Kind::value: return "the " + std::string(names.what) + " is " + detail;
    case Kind::element: return std::string(names.element) + detail;
    case Kind::order: return std::string(names.elements) + " are " + detail;
    case Kind::opaque: return "the " + std::string(names.what) + " has changed";
    case Kind::clause: break;
  }
  return detail;
}

std::vector<Difference> differences(const Entry& entry, const Entry& nearest,
                                    const Toolkits::List& toolkits) {
  const Provenance& now = entry.provenance;
  const Provenance& before = nearest.provenance;
  const PathMap paths = PathMap::of_folders(now.folders);
  // A request with a name has one main text and headers. One without has only its named inputs.
  const bool has_main_text = !now.invocation.name.empty();
  Comparison comparison;
  comparison.value(Part::toolkit, toolkit_name(entry.info.toolkit, toolkits),
                   toolkit_name(nearest.info.toolkit, toolkits));
  comparison.value(Part::driver, entry.info.driver, nearest.info.driver);
  comparison.value(Part::architecture, entry.info.arch, nearest.info.arch);
  if (entry.info.source != nearest.info.source && has_main_text)
    comparison.add(Part::source, Kind::opaque, "the text differs");
  // Programs that are named for a digest of their source have other names whenever the source differs.
  const bool is_named_for_source = entry.info.source != nearest.info.source && has_made_up_name(entry.info);
  if (now.invocation.name != before.invocation.name && !is_named_for_source)
    comparison.add(Part::name, Kind::value, entry.info.name + ", not " + nearest.info.name);
  comparison.list(Part::option, now.invocation.options, before.invocation.options, paths,
                  PathMap::of_folders(before.folders));
  comparison.list(Part::name_expression, now.name_expressions, before.name_expressions);
  const Part content = has_main_text ? Part::header : Part::input;
  comparison.contents(entry.info.is_supplied() ? Part::key : content, now.contents, before.contents);
  comparison.value(Part::label, in_quotes(label_in(entry.probes)), in_quotes(label_in(nearest.probes)));
  comparison.value(Part::directory, now.invocation.working_directory + now.invocation.pwd,
                   before.invocation.working_directory + before.invocation.pwd);
  compare_files(entry, nearest, paths, comparison);
  // A supplier that has named its options or the parts of its key has the key explained by those, and by its
  // probes. An entry with a label has another request key than one without, whatever the client's key.
  const bool has_named_parts = !now.invocation.options.empty() || !now.contents.empty();
  const bool is_key_explained = (has_named_parts && !comparison.found.empty()) ||
                                label_in(entry.probes).empty() != label_in(nearest.probes).empty();
  if (entry.info.is_supplied() && entry.info.request != nearest.info.request && !is_key_explained)
    comparison.add(Part::key, Kind::opaque,
                   entry.info.tool + " gave another key. kcache cannot see what went into it");
  if (comparison.found.empty())
    comparison.add(Part::header, Kind::clause,
                   "an included file has another time, or is no longer one and the same file as another");
  return comparison.found;
}

std::string with_real_folder(const PathMap& paths, const std::string& option) {
  std::string real = paths.restore_in(option + '/');
  if (real.ends_with('/')) real.pop_back();
  return real;
}

}  // namespace kcache::core
