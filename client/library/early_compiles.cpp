#include "client/library/early_compiles.hpp"

#include <sys/eventfd.h>

#include <csignal>
#include <thread>

namespace kcache::core {

ProgramHandle EarlyCompile::wait() {
  if (generation_ != fork_generation() && stage_ != ready) {
    Request again = request_;
    return make_program(request_, engine_->compile(again));
  }
  for (Stage stage = stage_; stage != ready; stage = stage_) stage_.wait(stage);
  return ProgramHandle(kcache_program_retain(program_.get()));
}

void EarlyCompile::abandon() {
  Stage stage = waiting;
  if (generation_ == fork_generation() && !stage_.compare_exchange_strong(stage, abandoned))
    stage_.wait(concluding);
}

void EarlyCompile::finish(Result<Compiled> answer) {
  Stage stage = waiting;
  if (!stage_.compare_exchange_strong(stage, concluding)) return;
  try {
    program_ = make_program(request_, engine_->conclude(request_, std::move(answer)));
  } catch (const std::exception&) {
    // Out of memory, which a missing program stands for.
  }
  stage_ = ready;
  stage_.notify_all();
}

// One thread's spell of work. Under state_mutex.
struct EarlyCompiles::Shift {
  UninheritedDescriptor wake{Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))};
  std::deque<std::pair<std::shared_ptr<EarlyCompile>, bool>> queue;
  bool is_over = false;
};

Result<> EarlyCompiles::start(const std::shared_ptr<EarlyCompile>& compile, bool bypasses_cache) {
  // Released after the lock, since in a child it may hold programs.
  std::shared_ptr<Shift> last;
  const std::lock_guard lock(state_mutex);
  if (!shift_ || shift_->is_over || !shift_->wake) {
    auto shift = std::make_shared<Shift>();
    if (!shift->wake) return system_failure("cannot start a helper thread", errno);
    sigset_t all;
    sigset_t usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    Result<> started;
    try {
      std::thread(work, shift, compile->engine_).detach();
    } catch (const std::system_error& error) {
      started = system_failure("cannot start a helper thread", error.code().value());
    }
    pthread_sigmask(SIG_SETMASK, &usual, nullptr);
    if (!started) return started;
    last = std::exchange(shift_, std::move(shift));
  }
  shift_->queue.emplace_back(compile, bypasses_cache);
  eventfd_write(shift_->wake.get(), 1);
  return {};
}

void EarlyCompiles::work(const std::shared_ptr<Shift>& shift, const std::shared_ptr<Engine>& engine) {
  // Those that are to be compiled here wait until the daemon has no more questions for this thread.
  std::vector<std::pair<std::shared_ptr<EarlyCompile>, Error>> refused;
  std::vector<std::shared_ptr<EarlyCompile>> taken;
  const auto take = [&] {
    std::unique_lock lock(state_mutex);
    eventfd_t ignored = 0;
    eventfd_read(shift->wake.get(), &ignored);
    const auto queue = std::exchange(shift->queue, {});
    lock.unlock();
    std::deque<Errand> errands;
    for (const auto& [compile, bypasses_cache] : queue) {
      taken.push_back(compile);
      const auto done = [&refused, compile = compile](Result<Compiled> answer) {
        answer ? compile->finish(std::move(answer)) : void(refused.emplace_back(compile, answer.error()));
      };
      bypasses_cache ? done(Engine::bypass()) : errands.push_back({&compile->sent_, done});
    }
    return errands;
  };
  for (;;) {
    try {
      engine->run(take(), {shift->wake.get(), take});
      for (const auto& [compile, error] : std::exchange(refused, {})) compile->finish(error);
    } catch (const std::exception&) {
      for (const auto& compile : taken) compile->finish(Error{ErrorCode::out_of_memory, "out of memory"});
    }
    taken.clear();

    const std::lock_guard lock(state_mutex);
    shift->is_over = shift->queue.empty();
    if (shift->is_over) return;
  }
}

}  // namespace kcache::core
