#pragma once

#include <sys/types.h>

#include <map>

#include "daemon/base/task_threads.hpp"

namespace kcache::core {

// Threads that users share. One user's tasks occupy at most half of them, so another user's task does not
// wait behind them.
//
// Any thread may call post(), but only the owner calls stop().
class FairThreads {
 public:
  explicit FairThreads(size_t per_user) : per_user_(per_user), threads_(2 * per_user) {}

  void post(uid_t user, std::function<void()> task) {
    const Lock lock(mutex_);
    User& own = users_[user];
    own.tasks.push_back(std::move(task));
    if (own.turns == per_user_) return;
    ++own.turns;
    give_turn(user);
  }

  // Waits for the tasks that are running. Others may be dropped.
  void stop() { threads_.stop(); }

 private:
  struct User {
    // This counts the user's turns that `threads_` has been given and has not finished.
    size_t turns = 0;
    std::deque<std::function<void()>> tasks;
  };

  // A turn runs one task, and then queues again behind the turns of other users.
  void give_turn(uid_t user) {
    threads_.post([this, user] {
      const std::function<void()> task = take_task(user);
      if (!task) return;
      task();
      give_turn(user);
    });
  }

  // If the user has no task left, this ends the turn and returns an empty function.
  std::function<void()> take_task(uid_t user) {
    const Lock lock(mutex_);
    User& own = users_.at(user);
    if (own.tasks.empty()) {
      if (--own.turns == 0) users_.erase(user);
      return nullptr;
    }
    std::function<void()> task = std::move(own.tasks.front());
    own.tasks.pop_front();
    return task;
  }

  const size_t per_user_;
  Mutex mutex_;
  std::map<uid_t, User> users_ KCACHE_GUARDED_BY(mutex_);
  TaskThreads threads_;
};

}  // namespace kcache::core
