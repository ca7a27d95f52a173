#pragma once

#include <map>
#include <optional>

#include "client/cachectl/daemons/admin_client.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/transport/item_stream.hpp"

namespace kcache::core {

// The part that $KCACHE_CLUSTER plays in one "cachectl run". Nothing here makes the run fail.
class SharedRun {
 public:
  // Starts the personal daemon, and says which cluster the job uses. If it uses none, this returns nothing
  // and takes the variable out of the environment.
  static std::optional<SharedRun> begin();

  // A container ends with its command. So this waits until the daemon has sent what it has, for at most
  // $KCACHE_CLUSTER_WAIT or until a signal comes, and says what has gone wrong. Signals must be blocked.
  // Returns the same for the summary's JSON.
  Json finish(bool summarises) const;

 private:
  using Counts = std::map<std::string, uint64_t>;

  static Result<SharedRun> join_cluster();
  static Counts counts_of(AdminClient& admin);
  Result<v1::UploadsResponse> wait_for_uploads(AdminClient& admin) const;

  std::string url_;
  std::chrono::milliseconds longest_wait_ = std::chrono::minutes(1);
  bool was_up_ = false;
  Counts at_start_;
  // While this is open, the daemon does not make way for that of another cluster.
  std::unique_ptr<ItemStream> session_;
};

}  // namespace kcache::core
