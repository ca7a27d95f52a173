#pragma once

#include <optional>
#include <string>

namespace kcache::core {

inline constexpr const char* cluster_variable = "KCACHE_CLUSTER";

// The cluster that $KCACHE_CLUSTER and the scope's secret choose for a personal daemon.
struct JobCluster {
  std::string url;
  // This is derived from the secret, which the daemon never gets.
  std::string key;
  // This differs for each URL, secret and set of credentials. It is in the names of the daemon's sockets, so
  // a job never reaches the daemon of another cluster, nor one whose credentials were an earlier job's.
  std::string id;
};

// Returns nothing unless there are both a URL and a secret.
std::optional<JobCluster> job_cluster();

// Keeps this process's descendants with its daemon, even if they change one of AWS's variables.
void pin_cluster_credentials();

}  // namespace kcache::core
