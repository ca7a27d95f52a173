#pragma once

#include "daemon/base/settings.hpp"
#include "daemon/cluster/folder/shared_folder.hpp"

namespace kcache::core {

// The back end for file://. It bounds the time of each call to a SharedFolder, and has that swept whenever
// the nodes together have written about a twentieth of `cluster_max_size`.
class FolderStore final : public ObjectStore {
 public:
  static Result<std::unique_ptr<RemoteStore>> open(const Settings& settings);
  FolderStore(const std::string& root, const Settings& settings);

  Result<> put(const std::string& name, std::string_view sealed) override;
  Result<> probe(const std::string& name, bool with_write) override;
  Result<> list(const std::string& prefix, const std::function<Result<>(const Names&)>& visit) override;
  uint64_t capacity() const override { return max_size_; }

 private:
  Result<std::optional<Object>> read(const std::string& name) override;
  Result<bool> look_for(const std::string& name, bool is_used) override;
  Result<bool> erase(const std::string& name) override;
  Result<bool> swap(const std::string& name, const Version& version, const std::optional<std::string>& bytes,
                    bool is_awaited) override;

  const SharedFolder folder_;
  const uint64_t max_size_;
  const uint64_t sweep_bytes_;
  BoundedCalls calls_;
  // This starts at random, so that nodes which each write little also take their share of the sweeps.
  std::atomic<uint64_t> written_;
};

}  // namespace kcache::core
