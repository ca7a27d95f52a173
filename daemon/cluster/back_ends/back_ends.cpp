#include "daemon/cluster/back_ends/back_ends.hpp"

#include "common/base/text.hpp"
#include "daemon/cluster/folder/folder_store.hpp"
#include "daemon/cluster/redis/redis_store.hpp"
#include "daemon/cluster/s3/s3_store.hpp"

namespace kcache::core {
namespace {

struct BackEnd {
  std::string_view scheme;
  Result<std::unique_ptr<RemoteStore>> (*open)(const Settings&);
  std::chrono::milliseconds usual_timeout;
};

constexpr BackEnd back_ends[] = {
    {"redis://", RedisStore::open, std::chrono::milliseconds(500)},
    {"rediss://", RedisStore::open, std::chrono::milliseconds(500)},
    {"s3://", S3Store::open, std::chrono::seconds(3)},
    {"file://", FolderStore::open, std::chrono::seconds(3)},
};

// The error leaves the URL out, as that may have a password in it.
Result<std::unique_ptr<RemoteStore>> open_back_end(const Settings& settings) {
  std::string schemes;
  for (const BackEnd& back_end : back_ends) {
    if (settings.cluster.starts_with(back_end.scheme)) return back_end.open(settings);
    schemes.append(" ").append(back_end.scheme);
  }
  return Error{ErrorCode::invalid_argument, "cluster must start with one of these:" + schemes};
}

}  // namespace

std::chrono::milliseconds usual_cluster_timeout(const std::string& url) {
  for (const BackEnd& back_end : back_ends) {
    if (url.starts_with(back_end.scheme)) return back_end.usual_timeout;
  }
  return back_ends[0].usual_timeout;
}

Result<std::unique_ptr<SealedStore>> open_cluster_store(const Settings& settings) {
  if (settings.cluster.empty()) return std::unique_ptr<SealedStore>();
  auto remote = open_back_end(settings);
  if (!remote) return remote.error();
  auto cipher = settings.cluster_key.empty() ? ClusterCipher(environment_value(cluster_key_variable))
                                             : ClusterCipher::open(settings.cluster_key);
  if (!cipher) return cipher.error();
  return std::make_unique<SealedStore>(std::move(*remote), std::move(*cipher), settings.cluster_timeout);
}

}  // namespace kcache::core
