#include "client/library/early_compiles.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <thread>

#include "common/nvrtc_options.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

std::string working_directory() {
  char directory[PATH_MAX];
  return getcwd(directory, sizeof directory) != nullptr ? directory : "";
}

bool has_relative_includes(const Request& request) {
  const std::vector<NvrtcOption> options = scan_options(request.options);
  const std::string& text = request.source.text;
  return std::any_of(options.begin(), options.end(),
                     [](const NvrtcOption& option) {
                       return option.kind == OptionKind::include_path && !option.value.starts_with('/');
                     }) ||
         (!request.name.starts_with('/') && request.header_sets.empty() &&
          (contains(text, "include \"") || contains(text, "include\"")));
}

}  // namespace

EarlyCompile::EarlyCompile(std::shared_ptr<Engine> engine, Request request, bool bypasses_cache)
    : engine_(std::move(engine)),
      request_(std::move(request)),
      bypasses_cache_(bypasses_cache),
      sent_(request_) {
  if (has_relative_includes(request_)) directory_ = working_directory();
}

Result<> EarlyCompile::check_directory() const {
  if (directory_.empty() || directory_ == working_directory()) return {};
  return Error{ErrorCode::invalid_argument,
               printable(request_.name) +
                   " has relative includes, and the working directory has changed from " +
                   printable(directory_) + " since it was started"};
}

ProgramHandle EarlyCompile::wait() {
  std::unique_lock lock(state_mutex);
  if (generation_.exchange(fork_generation()) != fork_generation() && stage_ != concluded) stage_ = answered;
  for (Stage stage = stage_; stage == asked || stage == concluding; stage = stage_) {
    lock.unlock();
    stage_.wait(stage);
    lock.lock();
  }
  if (stage_ == answered) {
    stage_ = concluding;
    auto answer = std::exchange(answer_, std::nullopt);
    lock.unlock();
    ProgramHandle program;
    try {
      program = make_program(request_, conclude(std::move(answer)));
    } catch (const std::exception&) {
      // Out of memory, which a missing program stands for.
    }
    lock.lock();
    program_ = std::move(program);
    stage_ = concluded;
    stage_.notify_all();
  }
  return ProgramHandle(kcache_program_retain(program_.get()));
}

Result<Compiled> EarlyCompile::wait_for_answer(Request& sent) {
  stage_.wait(asked);
  const std::lock_guard lock(state_mutex);
  sent = sent_;
  return std::move(answer_).value_or(Error{ErrorCode::busy, "the helper thread gave no answer"});
}

Result<Compiled> EarlyCompile::conclude(std::optional<Result<Compiled>> answer) {
  if (const auto same = answer && *answer ? Result<>() : check_directory(); !same) return same.error();
  if (answer) return engine_->conclude(request_, std::move(*answer));
  Request again = request_;
  return engine_->compile(again, bypasses_cache_);
}

void EarlyCompile::finish(Result<Compiled> answer) {
  if (const auto same = check_directory(); !same && answer) answer = same.error();
  const std::lock_guard lock(state_mutex);
  if (stage_ != asked) return;
  answer_ = std::move(answer);
  stage_ = answered;
  stage_.notify_all();
}

// One thread's spell of work. Under state_mutex.
struct EarlyCompiles::Shift {
  UninheritedDescriptor wake{Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))};
  std::deque<std::shared_ptr<EarlyCompile>> queue;
  bool is_over = false;
};

Result<> EarlyCompiles::start(const std::shared_ptr<EarlyCompile>& compile) {
  if (compile->bypasses_cache_) return compile->finish(Engine::bypass()), Result<>();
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
  shift_->queue.push_back(compile);
  eventfd_write(shift_->wake.get(), 1);
  return {};
}

void EarlyCompiles::work(const std::shared_ptr<Shift>& shift, const std::shared_ptr<Engine>& engine) {
  std::vector<std::shared_ptr<EarlyCompile>> taken;
  const auto take = [&] {
    std::unique_lock lock(state_mutex);
    eventfd_t ignored = 0;
    eventfd_read(shift->wake.get(), &ignored);
    const auto queue = std::exchange(shift->queue, {});
    lock.unlock();
    std::deque<Errand> errands;
    for (const auto& compile : queue) {
      taken.push_back(compile);
      errands.push_back(
          {&compile->sent_, [compile](Result<Compiled> answer) { compile->finish(std::move(answer)); }});
    }
    return errands;
  };
  for (;;) {
    try {
      engine->run(take(), {shift->wake.get(), take});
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
