#pragma once

#include <kcache/kcache.h>

#include <optional>

#include "client/linking.hpp"

struct kcache_header_set {
  std::shared_ptr<const kcache::core::HeaderSet> headers;
};

struct kcache_source {
  // The request as it stands now, with this process's defaults but for the architecture and the driver.
  kcache::core::Result<kcache::core::Request> to_request() const;

  kcache::core::Request request;
  // Those that were added one by one since the last set.
  std::vector<kcache::core::Header> headers;
  std::optional<kcache::core::PathMode> paths;
  bool bypasses_cache = false;
};

struct kcache_link {
  // For its settings.
  kcache_source settings;
  std::vector<std::variant<kcache_source, kcache::core::LinkInput>> parts;
  // Of the programs that were added.
  std::vector<std::pair<std::string, std::string>> lowered_names;
};

namespace kcache::core {

// Fills in the current device's architecture, unless the request names another.
Result<> aim_at_device(Request& request);

}  // namespace kcache::core
