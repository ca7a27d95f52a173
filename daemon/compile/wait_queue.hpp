#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "daemon/base/keyed_queue.hpp"

namespace kcache::core {

// Holds the requests that want one result. Leaders make it, and the others wait in the order of their
// arrival. A compilation has one leader. A supplied result may have several, as one that has stalled keeps
// its lease.
template <typename Member>
class WaitQueue {
 public:
  using Members = KeyedQueue<const Member*, std::shared_ptr<Member>>;

  const Members& leaders() const { return leaders_; }
  const Members& waiters() const { return waiters_; }

  void join(const std::shared_ptr<Member>& member) { waiters_.push(member.get(), member); }

  void lead(const std::shared_ptr<Member>& member) {
    waiters_.erase(member.get());
    leaders_.push(member.get(), member);
  }

  // Returns whether the member was a leader. The waiters then take over only when the next tick wakes them.
  // They are often about to leave too, and would otherwise all start over once for each that leaves.
  bool leave(const Member* member) {
    waiters_.erase(member);
    if (!leaders_.erase(member)) return false;
    awaits_takeover_ = !waiters_.empty();
    return true;
  }

  // While this is true a newcomer must wait too, so that it does not take over ahead of those who came before
  // it.
  bool awaits_takeover() const { return awaits_takeover_; }

  // Calls a member function of each waiter, the oldest first. They may join, lead or leave meanwhile.
  template <typename Function, typename... Arguments>
  void wake(Function function, const Arguments&... arguments) {
    awaits_takeover_ = false;
    for (const auto& [key, waiter] : std::vector(waiters_.begin(), waiters_.end()))
      std::invoke(function, waiter, arguments...);
  }

 private:
  Members leaders_;
  Members waiters_;
  bool awaits_takeover_ = false;
};

}  // namespace kcache::core
