#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <utility>

#include "daemon/base/settings.hpp"

namespace kcache::core {

enum class Resource { connections, requests, quick_calls, slow_calls, memory };

// An amount of a user's quota, which is given back when this is destroyed. Whatever uses the resource owns
// the Share.
class Share {
 public:
  Share() = default;
  Share(uint64_t& used, uint64_t amount) : used_(&used), amount_(amount) { used += amount; }
  Share(Share&& other) noexcept : used_(std::exchange(other.used_, nullptr)), amount_(other.amount_) {}
  Share& operator=(Share&& other) noexcept {
    std::swap(used_, other.used_);
    std::swap(amount_, other.amount_);
    return *this;
  }
  ~Share() {
    if (used_ != nullptr) *used_ -= amount_;
  }

 private:
  uint64_t* used_ = nullptr;
  uint64_t amount_ = 0;
};

// Counts how much of each Resource each user holds, and enforces the limits. It must outlive its shares.
class Quotas {
 public:
  explicit Quotas(const Settings& settings) : settings_(settings) {}

  // Returns an error that names the limit if the user would exceed it.
  Result<Share> take(uid_t user, Resource resource, uint64_t amount = 1);

  // Takes memory for an object that several answers may hold at once. It counts once for each user.
  Result<std::shared_ptr<Share>> take_memory_for(uid_t user, const void* object, uint64_t amount);

  // Refuses Resource::requests to every user from now on.
  void close() { is_closed_ = true; }

 private:
  static constexpr size_t resource_count = static_cast<size_t>(Resource::memory) + 1;

  const Settings& settings_;
  bool is_closed_ = false;
  std::unordered_map<uid_t, std::array<uint64_t, resource_count>> used_;
  std::map<std::pair<uid_t, const void*>, std::weak_ptr<Share>> by_object_;
};

}  // namespace kcache::core
