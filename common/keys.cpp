#include "common/keys.hpp"

#include "common/record.hpp"

namespace kcache::core {
namespace {

constexpr uint64_t key_version = 1;

Hasher begin_key(std::string_view kind) {
  Hasher hasher;
  hasher.field(kind, key_version);
  return hasher;
}

}  // namespace

Digest toolkit_key(Tool tool, const std::vector<ToolkitFile>& libraries) {
  Hasher hasher = begin_key("toolkit key");
  for (const ToolkitFile& library : libraries) {
    hasher.field(&library == libraries.data() ? library_of(tool) : file_name(library.path),
                 library.seen.digest);
  }
  return hasher.finish();
}

Digest prefix_key(const Request& request, const CompilePlan& plan, const Digest& toolkit,
                  std::string_view prefix) {
  Invocation shared = plan.invocation;
  shared.name.resize(shared.name.rfind('/') + 1);
  Hasher hasher = begin_key("prefix key");
  hasher.field("toolkit", toolkit).field("invocation", encode_record(shared)).field("prefix", prefix);
  for (const auto& set : request.header_sets) hasher.field("headers", set->digest);
  return hasher.finish();
}

Digest request_key(const Request& request, const CompilePlan& plan, const Digest& toolkit,
                   std::string_view driver) {
  const Invocation& invocation = plan.invocation;
  Hasher hasher = begin_key("request key");
  hasher.field("operation", request.is_link() ? "link" : "compile")
      .field("toolkit", toolkit)
      .field("driver", driver)
      .field("arch", plan.arch);
  for (const std::string& option : invocation.options) hasher.field("option", option);
  hasher.field("name", invocation.name).field("source", request.source.digest());
  for (const auto& set : request.header_sets) hasher.field("headers", set->digest);
  for (const std::string& expression : request.name_expressions) hasher.field("name expression", expression);
  for (const LinkInput& input : request.inputs) {
    hasher.field("input type", static_cast<uint64_t>(input.type))
        .field("input name", input.name)
        .field("input", input.content.digest());
    if (input.name_is_empty) hasher.field("input name is empty", 1);
  }
  hasher.field("cwd", invocation.working_directory).field("pwd", invocation.pwd);
  // Every link has file times, so this field stays as the first release had it. Those of its links that
  // looked at a file miss all the same, by their result keys.
  return hasher.field("file times", invocation.file_times && !request.is_link() ? 1 : 0).finish();
}

Digest probe_list_key(const PathList& paths) {
  return begin_key("probe list key").field("paths", paths.packed()).finish();
}

void OutcomeLog::reserve(size_t probes) {
  outcomes_.reserve(probes);
  first_probe_.reserve(probes);
}

const Outcome& OutcomeLog::add(const Observation& seen) {
  if (!is_regular(seen.kind)) return outcomes_.emplace_back(Outcome{seen.kind, 0, {}, 0});
  const auto index = static_cast<uint32_t>(outcomes_.size());
  const uint32_t first =
      first_probe_.try_emplace({seen.signature.device, seen.signature.inode}, index).first->second;
  return outcomes_.emplace_back(
      Outcome{FileKind::regular, first, seen.digest, file_times_ ? seen.signature.mtime_seconds() : 0});
}

Digest result_key(const Digest& request, const Digest& probe_list, std::span<const Outcome> outcomes) {
  // One field for all, as tags would double the hashing. An outcome's kind fixes its length.
  std::string packed;
  packed.reserve(outcomes.size() * sizeof(Outcome));
  for (const Outcome& outcome : outcomes) {
    packed += static_cast<char>(outcome.kind);
    if (outcome.kind != FileKind::regular) continue;
    packed.append(bytes_of(outcome.same_as))
        .append(outcome.content.view())
        .append(bytes_of(outcome.mtime_seconds));
  }
  return begin_key("result key")
      .field("request", request)
      .field("probes", probe_list)
      .field("outcomes", packed)
      .finish();
}

}  // namespace kcache::core
