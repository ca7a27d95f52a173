#include "daemon/sessions/quotas.hpp"

namespace kcache::core {
namespace {

// This limit stops one user's listings from keeping those of all other users waiting.
constexpr uint64_t max_slow_calls = 64;

}  // namespace

Result<Share> Quotas::take(uid_t user, Resource resource, uint64_t amount) {
  if (is_closed_ && resource == Resource::requests) return Error{ErrorCode::busy, "kcached is stopping"};
  uint64_t& used = used_[user].at(static_cast<size_t>(resource));
  const auto within = [&](const char* what, auto limit) -> Result<Share> {
    if (used > settings_.*limit || amount > settings_.*limit - used)
      return over_limit(what, settings_, limit);
    return Share(used, amount);
  };
  switch (resource) {
    case Resource::connections:
      return within("this user's number of connections", &Settings::max_user_connections);
    case Resource::requests:
      return within("this user's number of open requests", &Settings::max_user_requests);
    case Resource::quick_calls:
      return within("this user's number of open calls", &Settings::max_user_connections);
    case Resource::slow_calls:
      if (used < max_slow_calls) return Share(used, amount);
      return Error{ErrorCode::over_limit, "this user already has " + std::to_string(max_slow_calls) +
                                              " administrative calls under way"};
    case Resource::memory: break;
  }
  return within("the memory held for this user", &Settings::max_user_memory);
}

Result<std::shared_ptr<Share>> Quotas::take_memory_for(uid_t user, const void* object, uint64_t amount) {
  const std::pair key(user, object);
  if (const auto known = by_object_.find(key); known != by_object_.end()) return known->second.lock();
  auto taken = take(user, Resource::memory, amount);
  if (!taken) return taken.error();
  const std::shared_ptr<Share> share(new Share(std::move(*taken)), [this, key](Share* ended) {
    by_object_.erase(key);
    delete ended;
  });
  by_object_[key] = share;
  return share;
}

}  // namespace kcache::core
