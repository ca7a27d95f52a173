#include "client/process/background.hpp"

#include <csignal>
#include <cstdlib>
#include <deque>
#include <thread>
#include <utility>

#include "client/process/cancellation.hpp"
#include "client/process/fork_safety.hpp"
#include "common/os/linux_interfaces.hpp"

// The last argument is any address in the library that has the destructor.
extern "C" int add_thread_destructor(void (*destroy)(void*), void* object,
                                     void* library) __asm__("__cxa_thread_atexit_impl");

namespace kcache::core {
namespace {

constexpr size_t max_background_threads = 16;

struct Background {
  unsigned generation = fork_generation();
  std::deque<std::function<void()>> tasks;
  size_t threads = 0;
  size_t exit_delays = 0;
  bool is_exiting = false;
};

ForkSafeMutex background_mutex;
thread_local bool is_in_background = false;

// The state is never freed, because threads use it while the process exits. A forked child gets a new one.
Background& background() KCACHE_REQUIRES(background_mutex) {
  static Background* state = nullptr;
  if (state == nullptr || state->generation != fork_generation()) state = new Background;
  return *state;
}

void run_tasks() {
  is_in_background = true;
  for (;;) {
    std::function<void()> task;
    {
      const Lock lock(background_mutex);
      Background& state = background();
      if (state.tasks.empty()) {
        --state.threads;
        return;
      }
      task = std::move(state.tasks.front());
      state.tasks.pop_front();
    }
    task();
  }
}

void wait_for_exit_delays() {
  const CancelScope never(nullptr);
  static_cast<void>(wait_for_room([] {
    const Lock lock(background_mutex);
    background().is_exiting = true;
    return background().exit_delays == 0;
  }));
}

// exit() destroys its thread's thread_local objects before it runs any handler. So a destructor waits before
// even those handlers that NVRTC registers during a compile. It is given to the C library directly, because
// some builds of libstdc++ would run it as one more handler. The library is nearly always loaded on the main
// thread.
[[gnu::constructor]] void watch_exit() {
  thread_local bool is_watching = false;
  if (std::exchange(is_watching, true)) return;
  const auto on_thread_exit = [](void* /*object*/) {
    if (thread_id() == getpid()) wait_for_exit_delays();
  };
  add_thread_destructor(on_thread_exit, nullptr, &background_mutex);
}

}  // namespace

Result<> start_thread(std::function<void()> work) {
  // The new thread inherits this mask.
  sigset_t all;
  sigset_t previous_mask;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous_mask);
  Result<> started;
  try {
    std::thread(std::move(work)).detach();
  } catch (const std::system_error& error) {
    started = system_failure("cannot start a helper thread", error.code().value());
  }
  pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
  return started;
}

Result<> wait_for_room_in_background() {
  return wait_for_room([] {
    const Lock lock(background_mutex);
    return background().tasks.size() < max_started_requests;
  });
}

Result<> run_in_background(std::function<void()> task) {
  watch_exit();
  const Lock lock(background_mutex);
  Background& state = background();
  if (state.threads < max_background_threads) {
    auto started = start_thread(run_tasks);
    if (!started && state.threads == 0) return started;
    if (started) ++state.threads;
  }
  state.tasks.push_back(std::move(task));
  return {};
}

bool is_background_thread() {
  return is_in_background;
}

ExitDelay::ExitDelay() {
  const Lock lock(background_mutex);
  // This handler serves an exit() on a thread other than the main one.
  [[maybe_unused]] static const int registered = std::atexit(wait_for_exit_delays);
  is_held_ = !background().is_exiting;
  if (is_held_) ++background().exit_delays;
}

ExitDelay::~ExitDelay() {
  const Lock lock(background_mutex);
  if (is_held_) --background().exit_delays;
}

}  // namespace kcache::core
