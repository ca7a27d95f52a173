#pragma once

#include "common/request/keys.hpp"

// The labelled entries of a supplied result share a request key, which is not that of the entries without a
// label. Each has one probe, which names its label and about which no client is asked. So the lists that
// every tier keeps under a request key say which labels there are, and each label has one result key.
namespace kcache::core {

inline constexpr std::string_view label_probe_prefix = "/.kcache-label/";

inline Digest labelled_request_key(const Digest& request) {
  return begin_key("labelled request key").field("request", request).finish();
}

inline PathList probes_of_label(std::string_view label) {
  PathList probes;
  probes.add(label_probe_prefix, label);
  return probes;
}

inline std::vector<ProbeOutcome> outcomes_of_label() {
  return {{FileKind::absent, 0, {}, 0}};
}

// Returns the empty label if the probes are not those of a label.
inline std::string label_in(const PathList& probes) {
  const std::string_view first = *probes.begin();
  return std::string(first.starts_with(label_probe_prefix) ? first.substr(label_probe_prefix.size()) : "");
}

}  // namespace kcache::core
