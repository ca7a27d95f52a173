#include "client/transport/job_cluster.hpp"

#include <unistd.h>

#include <set>

#include "client/process/scope_secret.hpp"
#include "common/base/digest.hpp"
#include "common/base/text.hpp"

namespace kcache::core {
namespace {

constexpr const char* pinned_variable = "KCACHE_CLUSTER_CREDENTIALS";
constexpr size_t id_digits = 16;

std::string digest_of_credentials() {
  std::set<std::string_view> sorted;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view text = *variable;
    if (text.starts_with("AWS_") || text.starts_with("SSL_CERT_FILE=")) sorted.insert(text);
  }
  Hasher hasher;
  for (const std::string_view text : sorted) hasher.field("variable", text);
  return hasher.finish().hex();
}

}  // namespace

std::optional<JobCluster> job_cluster() {
  const std::string url = environment_value(cluster_variable);
  const std::string secret = url.empty() ? "" : usable_scope_secret();
  if (secret.empty()) return std::nullopt;
  const std::string key = Hasher().field("cluster key", secret).finish().hex();
  Hasher id;
  id.field("url", url).field("key", key);
  if (url.starts_with("s3:")) {
    const std::string pinned = environment_value(pinned_variable);
    id.field("credentials", pinned.empty() ? digest_of_credentials() : pinned);
  }
  return JobCluster{url, key, id.finish().hex().substr(0, id_digits)};
}

void pin_cluster_credentials() {
  setenv(pinned_variable, digest_of_credentials().c_str(), 1);
}

}  // namespace kcache::core
