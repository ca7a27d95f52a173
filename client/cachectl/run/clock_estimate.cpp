#include "client/cachectl/run/clock_estimate.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

namespace kcache::core {
namespace {

// If no thread has had a request for this long, the next one is taken to have waited for all before it.
constexpr uint64_t pause_between_steps_us = 200'000;

// The time from a thread's first request to its last.
struct Task {
  uint64_t start_us = 0;
  uint64_t end_us = 0;
  uint64_t saved_us = 0;
  uint32_t slots = 0;
};

// The compiles that one thread would have given to its pool before it waited for them all.
class Batch {
 public:
  // Returns by how much the wait's compile makes the batch longer. One without slots ends the batch.
  uint64_t add(const Wait& wait) {
    if (wait.slots == 0 || wait.start_us > last_end_us_ + pause_between_steps_us) busy_us_.clear();
    last_end_us_ = wait.end_us;
    if (wait.slots == 0) return wait.compile_us;
    const uint64_t before = busy_us_.empty() ? 0 : std::ranges::max(busy_us_);
    if (busy_us_.size() < wait.slots) busy_us_.push_back(0);
    uint64_t& least = *std::ranges::min_element(busy_us_);
    least += wait.compile_us;
    return std::max(least, before) - before;
  }

 private:
  std::vector<uint64_t> busy_us_;
  uint64_t last_end_us_ = 0;
};

// A thread that has several requests under way at once has left them to the daemon's workers.
void give_slots_to_batches(std::vector<Wait>& sorted_waits, uint32_t workers) {
  std::map<std::pair<uint32_t, uint32_t>, Wait*> ending_last;
  for (Wait& wait : sorted_waits) {
    if (wait.is_supplied) continue;
    Wait*& earlier = ending_last[{wait.process, wait.thread}];
    if (earlier != nullptr && wait.start_us < earlier->end_us) wait.slots = earlier->slots = workers;
    if (earlier == nullptr || wait.end_us > earlier->end_us) earlier = &wait;
  }
}

// Returns the tasks in the order of their starts. Ranks hit the same entries, though seldom at the same
// moment. So each entry counts for one task only, which is the earliest of those that use it.
std::vector<Task> tasks_of(std::vector<Wait> waits, uint32_t workers) {
  std::ranges::sort(waits, {}, &Wait::start_us);
  give_slots_to_batches(waits, workers);
  std::vector<Task> tasks;
  std::vector<Batch> batches;
  std::map<std::pair<uint32_t, uint32_t>, size_t> task_of_thread;
  std::unordered_map<std::string_view, std::pair<size_t, uint64_t>> task_and_saving;
  for (const Wait& wait : waits) {
    const auto [known, is_new] = task_of_thread.try_emplace({wait.process, wait.thread}, tasks.size());
    if (is_new) {
      tasks.push_back({.start_us = wait.start_us, .slots = wait.slots});
      batches.emplace_back();
    }
    const size_t task = known->second;
    tasks[task].end_us = std::max(tasks[task].end_us, wait.end_us);
    const uint64_t compile_us = batches[task].add(wait);
    if (compile_us == 0) continue;
    const uint64_t saving = compile_us - std::min(compile_us, wait.end_us - wait.start_us);
    auto& [owner, sum] = task_and_saving.try_emplace(wait.key, task, 0).first->second;
    if (task < owner) sum = 0;
    owner = std::min(owner, task);
    if (task == owner) sum += saving;
  }
  for (const auto& [key, counted] : task_and_saving) tasks[counted.first].saved_us += counted.second;
  return tasks;
}

// One step of a job, such as a build with several slots. It has as many slots as its tasks say, and at least
// as many as it had tasks at once.
class Step {
 public:
  bool is_over_at(uint64_t time_us) const { return time_us > end_us_ + pause_between_steps_us; }

  // As in a build, the task goes to the slot that would have been free first.
  void add(const Task& task) {
    Slot* chosen = nullptr;
    for (Slot& slot : slots_) {
      if (slot.end_us <= task.start_us && (chosen == nullptr || slot.plain_end_us < chosen->plain_end_us))
        chosen = &slot;
    }
    if (chosen == nullptr || slots_.size() < task.slots)
      chosen = &slots_.emplace_back(Slot{task.start_us, task.start_us});
    chosen->plain_end_us += task.end_us - chosen->end_us + task.saved_us;
    chosen->end_us = task.end_us;
    end_us_ = std::max(end_us_, task.end_us);
  }

  uint64_t saved_us() const {
    return slots_.empty() ? 0 : std::ranges::max(slots_, {}, &Slot::plain_end_us).plain_end_us - end_us_;
  }

 private:
  struct Slot {
    uint64_t end_us = 0;
    uint64_t plain_end_us = 0;
  };

  std::vector<Slot> slots_;
  uint64_t end_us_ = 0;
};

}  // namespace

uint64_t waited_us(std::vector<Wait> waits) {
  std::ranges::sort(waits, {}, &Wait::start_us);
  uint64_t sum = 0;
  uint64_t counted_until = 0;
  for (const Wait& wait : waits) {
    sum += wait.end_us - std::min(wait.end_us, std::max(wait.start_us, counted_until));
    counted_until = std::max(counted_until, wait.end_us);
  }
  return sum;
}

uint64_t saved_us(std::vector<Wait> waits, uint32_t workers) {
  uint64_t sum = 0;
  Step step;
  for (const Task& task : tasks_of(std::move(waits), workers)) {
    if (step.is_over_at(task.start_us)) sum += std::exchange(step, {}).saved_us();
    step.add(task);
  }
  return sum + step.saved_us();
}

}  // namespace kcache::core
