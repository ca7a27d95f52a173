#pragma once

#include <atomic>
#include <unordered_map>

#include "daemon/base/settings.hpp"
#include "daemon/cluster/objects/object_store.hpp"
#include "daemon/cluster/s3/aws_credentials.hpp"

namespace kcache::core {

// The back end for s3://. The name "kcache:PREFIX:KIND:DIGEST" is the object "kcache/PREFIX/KIND/DIGEST"
// below the URL's prefix, and its version is its ETag.
//
// A lifecycle rule goes by the time at which an object was written. So an object that is used is copied onto
// itself, once it is older than refresh_period().
class S3Store final : public ObjectStore {
 public:
  // All is escaped for a URL.
  struct Address {
    std::string bucket;
    // This is empty, or ends with a slash.
    std::string prefix;
    std::string bucket_url;
    std::string region;
  };

  static Result<std::unique_ptr<RemoteStore>> open(const Settings& settings);
  S3Store(Address address, const Settings& settings);

  Result<> put(const std::string& name, std::string_view sealed) override;
  Result<> probe(const std::string& name, bool with_write) override;
  Result<> list(const std::string& prefix, const std::function<Result<>(const Names&)>& visit) override;
  void close_idle_connections(TimePoint now) override { http_.close_idle_connections(now); }

 private:
  Result<std::optional<Object>> read(const std::string& name) override;
  Result<bool> look_for(const std::string& name, bool is_used) override;
  Result<bool> erase(const std::string& name) override;
  Result<bool> swap(const std::string& name, const Version& version, const std::optional<std::string>& bytes,
                    bool is_awaited) override;

  void note_new(const std::string& name);
  // Returns whether a read has just shown the object to be there and new, and forgets that.
  bool take_new(const std::string& name);
  std::string key_of(const std::string& name) const;
  HttpRequest request_for(const std::string& name, std::optional<std::string_view> body) const;
  // Returns a response that is a success or has one of the `expected` statuses. `permission` is what the
  // request needs.
  Result<HttpResponse> call(HttpRequest request, std::string_view permission,
                            std::initializer_list<long> expected = {});
  Error failure(const HttpResponse& response, std::string_view permission) const;

  const Address address_;
  const std::chrono::milliseconds refresh_period_;
  HttpClient http_;
  AwsCredentials credentials_{http_};
  // A server may say that it lacks conditions for PUT, or for DELETE. Nodes then no longer exclude each
  // other.
  std::atomic<bool> has_conditional_put_ = true;
  std::atomic<bool> has_conditional_delete_ = true;

  // A job's end would otherwise wait for two more requests for each entry that it has fetched.
  Mutex mutex_;
  std::unordered_map<std::string, TimePoint> read_as_new_ KCACHE_GUARDED_BY(mutex_);
};

}  // namespace kcache::core
