#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <unordered_map>
#include <utility>

#include "daemon/settings.hpp"

namespace kcache::core {

enum class Resource { connections, requests, quick_calls, slow_calls, memory };

// An amount of a user's quota, given back when this goes.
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

// What each user holds of the daemon. For the event loop only. It must outlive its shares.
class Quotas {
 public:
  explicit Quotas(const Settings& settings) : settings_(settings) {}

  // The error names the limit.
  Result<Share> take(uid_t user, Resource resource, uint64_t amount = 1);

  // There are no more requests for anyone.
  void close() { is_closed_ = true; }

 private:
  const Settings& settings_;
  bool is_closed_ = false;
  std::unordered_map<uid_t, std::array<uint64_t, 5>> used_;
};

}  // namespace kcache::core
