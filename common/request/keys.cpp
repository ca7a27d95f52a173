#include "common/request/keys.hpp"

#include "common/base/record.hpp"

namespace kcache::core {

Hasher begin_key(std::string_view kind) {
  constexpr uint64_t key_version = 1;
  Hasher hasher;
  hasher.field(kind, key_version);
  return hasher;
}

Digest probe_list_key(const PathList& paths) {
  return begin_key("probe list key").field("paths", paths.packed()).finish();
}

Digest result_key(const Digest& request, const Digest& probe_list, std::span<const ProbeOutcome> outcomes) {
  // All outcomes go into one field, because a tag for each would double the hashing. This is unambiguous, as
  // an outcome's kind fixes its length.
  std::string packed;
  packed.reserve(outcomes.size() * sizeof(ProbeOutcome));
  for (const ProbeOutcome& outcome : outcomes) {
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
