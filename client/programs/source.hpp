#pragma once

#include <kcache/kcache.h>

#include <map>
#include <optional>

#include "common/request/request.hpp"
#include "common/tools/nvjitlink/linking.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"

// This is the C handle of a set of headers that never changes. The caller owns the handle, and sources share
// the set.
struct kcache_header_set {
  std::shared_ptr<const kcache::core::HeaderSet> headers;
};

// This is the C handle that collects the inputs and settings of a compile. The caller owns it, and a link
// owns copies. Any thread may use it, but not while another thread changes it.
struct kcache_source {
  // Returns the request as it stands now. It fills in this process's defaults, except for the architecture
  // and the driver.
  kcache::core::Result<kcache::core::Request> to_request() const;

  std::vector<const kcache::core::Request*> source_requests() const { return {&request}; }

  kcache::core::Request request;
  // These headers were added one by one since the last header set was added.
  std::vector<kcache::core::Header> headers;
  std::optional<kcache::core::PathMode> paths;
  // If there are any, the source is compiled for each of these, in their usual spelling, and packed into a
  // fatbin.
  std::vector<std::string> fatbin_archs;
  bool has_toolkit_includes = false;
  bool has_standard_headers = false;
  bool bypasses_cache = false;
};

// This is the C handle that collects the inputs and settings of a link. The caller owns it. Any thread may
// use it, but not while another thread changes it.
struct kcache_link {
  // Returns whether the link or any of its sources does.
  bool bypasses_cache() const;
  std::vector<const kcache::core::Request*> source_requests() const;
  // This source has no text. It holds the link's settings, so that links can share the setters of sources.
  kcache_source settings;
  std::vector<std::variant<kcache_source, kcache::core::LinkInput>> parts;
  // These lowered names come from the programs that were added.
  std::map<std::string, std::string, std::less<>> lowered_names;
};

namespace kcache::core {

// Fills in the current device's architecture, unless the request names another.
Result<> resolve_arch(Request& request);

}  // namespace kcache::core
