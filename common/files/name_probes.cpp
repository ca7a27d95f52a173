#include "common/files/name_probes.hpp"

namespace kcache::core {

std::string name_at(std::string_view probe, const PathMap& paths) {
  const size_t start = probe.find('/', name_probe_prefix.size());
  if (start == std::string_view::npos) return "";
  const std::string_view stand_in = probe.substr(start);
  return paths.has_real_names_in_code() ? paths.to_real(stand_in) : std::string(stand_in);
}

Observation observe_name(std::string_view probe, const PathMap& paths) {
  Observation seen{FileKind::hashed, {}, content_digest(name_at(probe, paths))};
  // Each probe is a file of its own, on a device that does not exist.
  seen.signature.device = UINT64_MAX;
  seen.signature.inode = DigestHash()(content_digest(probe));
  return seen;
}

}  // namespace kcache::core
