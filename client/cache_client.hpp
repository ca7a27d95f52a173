#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/compiled.hpp"
#include "client/endpoints.hpp"
#include "client/item_stream.hpp"
#include "common/request.hpp"
#include "common/toolkit_files.hpp"

namespace kcache::core {

// Gets requests compiled: by a daemon if one will, and otherwise in this process. It keeps its
// streams open between calls. Not thread-safe.
class CacheClient {
 public:
  struct Options {
    // See own_toolkit().
    std::string toolkit;
    // Empty for those of find_endpoints().
    std::vector<Endpoint> endpoints;
    bool fallback = true;
    // If this is set, it is run as the personal daemon when none is listening.
    std::string kcached;
  };

  // Does no I/O.
  explicit CacheClient(Options options) : options_(std::move(options)) {}

  // One result for each request, in order. The requests' toolkit and working directory are filled in.
  std::vector<Result<Compiled>> compile(std::span<Request> requests);
  Result<Compiled> compile(Request& request) { return std::move(compile({&request, 1}).front()); }

 private:
  struct Pending {
    Request* request;
    Result<Compiled>* result;
  };

  enum class ToolkitState { current, recalled, changed };

  Result<> find_toolkit_once();
  Result<> recall_toolkit();
  void check_toolkit();
  void ask_daemons(std::vector<Pending> pending);
  Result<> ask(size_t endpoint, std::vector<Pending>& pending, std::vector<Pending>& passed_on);
  Result<std::unique_ptr<ItemStream>> connect(const Endpoint& endpoint) const;
  Result<Compiled> compile_here(const Request& request, const Error& bypass) const;

  Options options_;
  bool toolkit_known_ = false;
  std::optional<ToolkitFiles> toolkit_;
  std::vector<ToolkitFile> toolkit_seen_;
  ToolkitState toolkit_state_ = ToolkitState::current;
  // One for each endpoint, null while it is not connected.
  std::vector<std::unique_ptr<ItemStream>> streams_;
};

}  // namespace kcache::core
