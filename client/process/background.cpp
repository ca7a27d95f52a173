#include "client/process/background.hpp"

#include <csignal>
#include <cstdlib>
#include <deque>
#include <future>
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

// exit() destroys its thread's thread_local objects before it runs any handler. So a destructor waits before
// even those handlers that NVRTC registers during a compile. It is given to the C library directly, because
// some builds of libstdc++ would run it as one more handler. The library is nearly always loaded on the main
// thread.
[[gnu::constructor]] void watch_exit() {
  thread_local bool is_watching = false;
  if (std::exchange(is_watching, true)) return;
  const auto on_thread_exit = [](void* /*object*/) {
    if (thread_id() == getpid()) wait_for_background_compilers();
  };
  add_thread_destructor(on_thread_exit, nullptr, &background_mutex);
}

// exit() waits until every ExitDelay is gone, and none can be had after that.
class ExitDelay {
 public:
  ExitDelay() {
    const Lock lock(background_mutex);
    // This handler serves an exit() on a thread other than the main one, until a compiler has been loaded.
    [[maybe_unused]] static const int registered = std::atexit(wait_for_background_compilers);
    is_held_ = !background().is_exiting;
    if (is_held_) ++background().exit_delays;
  }
  ExitDelay(const ExitDelay&) = delete;
  ExitDelay& operator=(const ExitDelay&) = delete;
  ~ExitDelay() {
    const Lock lock(background_mutex);
    if (is_held_) --background().exit_delays;
  }

  // Returns false if the process is exiting already.
  explicit operator bool() const { return is_held_; }

 private:
  bool is_held_ = false;
};

}  // namespace

Result<> start_thread(std::function<void()> work) {
  // The new thread inherits this mask.
  sigset_t all;
  sigset_t previous_mask;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous_mask);
  Result<> started;
  try {
    std::thread([work = std::move(work)] {
      is_in_background = true;
      work();
    }).detach();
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

bool is_process_exiting() {
  const Lock lock(background_mutex);
  return background().is_exiting;
}

bool run_before_exit(const std::function<void()>& use_compiler) {
  if (!is_in_background) {
    use_compiler();
    return true;
  }
  const ExitDelay delay;
  if (!delay) return false;
  // This mark lasts until the new thread has ended, which the thread's own marks do not.
  const InsideCompiler inside;
  // NVRTC runs code of its own when a thread that has called it ends. So the call gets a new thread, which
  // has ended before the delay does. If the process may have no more threads, std::async makes the call on
  // this one.
  std::async([&] {
    is_in_background = true;
    use_compiler();
  }).get();
  return true;
}

void wait_for_background_compilers() {
  // If a compiler calls exit(), it must not wait for itself.
  if (is_in_background) return;
  const CancelScope never(nullptr);
  static_cast<void>(wait_for_room([] {
    const Lock lock(background_mutex);
    background().is_exiting = true;
    return background().exit_delays == 0;
  }));
}

}  // namespace kcache::core
