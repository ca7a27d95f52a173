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

Digest toolkit_key(const std::vector<Digest>& libraries) {
  Hasher hasher = begin_key("toolkit key");
  for (const Digest& library : libraries) hasher.field("library", library);
  return hasher.finish();
}

Digest request_key(const Request& request, const CompilePlan& plan, const Digest& toolkit,
                   std::string_view driver) {
  const Invocation& invocation = plan.invocation;
  Hasher hasher = begin_key("request key");
  hasher.field("operation", "compile")
      .field("toolkit", toolkit)
      .field("driver", driver)
      .field("arch", plan.arch);
  for (const std::string& option : invocation.options) hasher.field("option", option);
  hasher.field("name", invocation.name).field("source", request.source.digest());
  for (const auto& set : request.header_sets) hasher.field("headers", set->digest);
  for (const std::string& expression : request.name_expressions) hasher.field("name expression", expression);
  hasher.field("cwd", invocation.working_directory).field("pwd", invocation.pwd);
  return hasher.field("file times", invocation.file_times ? 1 : 0).finish();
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
