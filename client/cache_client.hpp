#pragma once

#include <map>
#include <span>

#include "client/endpoints.hpp"
#include "client/exchange.hpp"
#include "client/own_toolkit.hpp"

namespace kcache::core {

// Gets requests compiled: by a daemon if one will, and otherwise in this process. It keeps its
// streams open between calls. Not thread-safe, but it goes on working in a forked child.
class CacheClient {
 public:
  struct Options {
    // Empty for those of find_endpoints().
    std::vector<Endpoint> endpoints;
    bool fallback = true;
    // If this is set, it is called when the personal daemon is wanted and is not listening.
    std::function<Result<>(const std::string& socket)> start_daemon = {};
    // See ExchangeTerms.
    std::chrono::milliseconds patience = std::chrono::minutes(15);
  };

  // Does no I/O.
  explicit CacheClient(Options options) : options_(std::move(options)) {}

  // Both fill in the requests' toolkit and working directory. One result for each request, in order.
  std::vector<Result<Compiled>> compile(std::span<Request> requests);
  Result<Compiled> compile(Request& request);

  // Without the fallback. Returns when every errand is done, also those from `intake`.
  void run(std::deque<Errand> errands, const Intake* intake = nullptr);

  bool is_connected_to(Endpoint::Kind kind) const;

  // The request compiled in-process, if the result calls for that and the options allow it.
  static Result<Compiled> fall_back(const Options& options, const Request& request, Result<Compiled> result);

 private:
  using Place = std::pair<Tool, std::string>;

  std::deque<Errand> prepare(std::deque<Errand> errands);
  Result<> prepare(Request& request);
  void ask_daemons(std::deque<Errand> errands, const ExchangeTerms& terms);
  Result<> ask(size_t endpoint, std::deque<Errand>& errands, const ExchangeTerms& terms,
               std::deque<Errand>& passed_on);
  Result<std::unique_ptr<ItemStream>> connect(const Endpoint& endpoint);

  Options options_;
  std::map<Place, OwnToolkit> toolkits_;
  // One for each endpoint, null while it is not connected.
  std::vector<std::unique_ptr<ItemStream>> streams_;
  // A daemon that does not start must not cost every request the attempt.
  std::chrono::steady_clock::time_point next_start_;
};

}  // namespace kcache::core
