// The GPU check uses no cluster, and must stay small enough to be copied anywhere. This takes the place of
// the back end for S3 in its daemon, which then needs neither libcurl nor the 10 MiB of libraries behind
// that.

#include "daemon/cluster/s3/s3_store.hpp"

namespace kcache::core {

Result<std::unique_ptr<RemoteStore>> S3Store::open(const Settings& /*settings*/) {
  return Error::unsupported("the GPU check's kcached has no back end for S3");
}

}  // namespace kcache::core
