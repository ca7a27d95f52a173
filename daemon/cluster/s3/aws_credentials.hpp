#pragma once

#include "daemon/cluster/s3/http_client.hpp"

namespace kcache::core {

// Finds the keys that sign requests, and reads them again before they expire. The first of these that is set
// up is used:
//
// 1. AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN
// 2. AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN, which STS exchanges for keys
// 3. the profile's keys, or its credential_process
// 4. AWS_CONTAINER_CREDENTIALS_FULL_URI
//
// It never asks the instance metadata service, whose address nobody has named. It is thread-safe, and its
// errors are `unreachable` and hold no secret.
class AwsCredentials {
 public:
  explicit AwsCredentials(HttpClient& http) : http_(http) {}

  Result<AwsKeys> get();
  // Call this when a server has refused the keys. They may have been revoked, or replaced in their file.
  void note_refused(const AwsKeys& keys);

 private:
  using WallTime = std::chrono::system_clock::time_point;

  // Returns nothing if the keys must be read.
  std::optional<Result<AwsKeys>> usable(bool may_be_due);

  HttpClient& http_;
  // This is held while keys are read. It is taken before `mutex_`.
  Mutex reading_mutex_;
  Mutex mutex_;
  Result<AwsKeys> keys_ KCACHE_GUARDED_BY(mutex_);
  WallTime read_again_at_ KCACHE_GUARDED_BY(mutex_);
  WallTime expires_at_ KCACHE_GUARDED_BY(mutex_);
  // A refusal does not count before this, so that wrong keys are not read for each request.
  WallTime trusted_until_ KCACHE_GUARDED_BY(mutex_);
  bool was_refused_ KCACHE_GUARDED_BY(mutex_) = false;
  bool is_reading_ KCACHE_GUARDED_BY(mutex_) = false;
};

// Returns the domain of AWS's servers in a region.
inline std::string aws_domain(const std::string& region) {
  return region + (region.starts_with("cn-") ? ".amazonaws.com.cn" : ".amazonaws.com");
}

}  // namespace kcache::core
