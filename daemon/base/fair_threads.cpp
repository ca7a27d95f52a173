#include "daemon/base/fair_threads.hpp"

namespace kcache::core {

void FairThreads::post(uid_t user, std::function<void()> task) {
  const Lock lock(mutex_);
  User& own = users_[user];
  own.tasks.push_back(std::move(task));
  if (own.turns == per_user_) return;
  ++own.turns;
  give_turn(user);
}

// A turn runs one task, and then queues again behind the turns of other users.
void FairThreads::give_turn(uid_t user) {
  threads_.post([this, user] {
    const std::function<void()> task = take_task(user);
    if (!task) return;
    task();
    give_turn(user);
  });
}

// If the user has no task left, this ends the turn and returns an empty function.
std::function<void()> FairThreads::take_task(uid_t user) {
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

}  // namespace kcache::core
