#pragma once

#include <map>

#include "common/base/mutex.hpp"
#include "daemon/cluster/remote_store.hpp"

namespace kcache::testing {

// A whole back end, to copy from.
class MemoryStore : public core::RemoteStore {
 public:
  core::Result<> get(const Names& names, const Found<std::string>& found) override {
    const core::Lock lock(mutex_);
    for (size_t index = 0; index < names.size(); ++index) {
      if (const auto value = values_.find(names[index]); value != values_.end()) found(index, value->second);
    }
    return {};
  }

  core::Result<> put(const std::string& name, std::string_view sealed) override {
    const core::Lock lock(mutex_);
    values_[name] = sealed;
    return {};
  }

  core::Result<size_t> remove(const Names& names) override {
    const core::Lock lock(mutex_);
    size_t count = 0;
    for (const std::string& name : names) count += values_.erase(name);
    return count;
  }

 private:
  core::Mutex mutex_;
  std::map<std::string, std::string> values_ KCACHE_GUARDED_BY(mutex_);
};

}  // namespace kcache::testing
