#include "client/library/async_compiles.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <thread>

#include "common/base/text.hpp"
#include "common/tools/nvrtc/nvrtc_input.hpp"
#include "common/tools/nvrtc/nvrtc_options.hpp"

namespace kcache::core {
namespace {

std::string working_directory() {
  char directory[PATH_MAX];
  return getcwd(directory, sizeof directory) != nullptr ? directory : "";
}

// Only kcache_start() leads here, and it starts only compiles, so the request is one for NVRTC.
bool has_relative_includes(const Request& request) {
  for (const NvrtcOption& option : scan_options(request.options)) {
    if (option.kind == OptionKind::include_path && !option.value.starts_with('/')) return true;
  }
  const NvrtcInput& input = nvrtc_input(request);
  if (request.name.starts_with('/') || !input.header_sets.empty()) return false;
  return contains(input.source.text, "include \"") || contains(input.source.text, "include\"");
}

}  // namespace

AsyncCompile::AsyncCompile(std::shared_ptr<ClientPool> pool, Request request, bool bypasses_cache)
    : pool_(std::move(pool)),
      request_(std::move(request)),
      bypasses_cache_(bypasses_cache),
      sent_(request_) {}

void AsyncCompile::remember_working_directory() {
  if (has_relative_includes(request_)) directory_ = working_directory();
}

Result<> AsyncCompile::check_directory() const {
  if (directory_.empty() || directory_ == working_directory()) return {};
  return Error{ErrorCode::invalid_argument,
               printable(request_.name) +
                   " has relative includes, and the working directory has changed from " +
                   printable(directory_) + " since it was started"};
}

ProgramHandle AsyncCompile::wait() {
  const Lock lock(mutex);
  // A forked child has none of the threads that would advance the stage, so this thread takes over.
  const bool was_forked = generation_.exchange(fork_generation()) != fork_generation();
  if (was_forked && stage_ != concluded) stage_ = answered;
  for (Stage stage = stage_; stage == asked || stage == concluding; stage = stage_) {
    mutex.unlock();
    stage_.wait(stage);
    mutex.lock();
  }
  if (stage_ == answered) {
    stage_ = concluding;
    auto answer = std::exchange(answer_, std::nullopt);
    mutex.unlock();
    ProgramHandle program;
    try {
      program = make_program(request_, conclude(std::move(answer)));
    } catch (const std::exception&) {
      // Memory has run out, which the caller learns from the null program.
    }
    mutex.lock();
    program_ = std::move(program);
    stage_ = concluded;
    stage_.notify_all();
  }
  return ProgramHandle(kcache_program_retain(program_.get()));
}

Result<Compiled> AsyncCompile::wait_for_answer(Request& sent) {
  stage_.wait(asked);
  const Lock lock(mutex);
  sent = sent_;
  return std::move(answer_).value_or(Error{ErrorCode::busy, "the helper thread gave no answer"});
}

Result<Compiled> AsyncCompile::conclude(std::optional<Result<Compiled>> answer) {
  // finish() has already checked the directory for a successful answer.
  const bool has_succeeded = answer && *answer;
  if (!has_succeeded) {
    if (const auto same = check_directory(); !same) return same.error();
  }
  if (answer) return pool_->conclude(request_, std::move(*answer));
  Request again = request_;
  return pool_->compile(again, bypasses_cache_);
}

void AsyncCompile::finish(Result<Compiled> answer) {
  if (const auto same = check_directory(); !same && answer) answer = same.error();
  const Lock lock(mutex);
  if (stage_ != asked) return;
  answer_ = std::move(answer);
  stage_ = answered;
  stage_.notify_all();
}

// A Helper is the state that one helper thread shares with the threads that give it work. The thread and
// AsyncCompiles own it together. After the thread has ended, the next compile gets a new Helper and a new
// thread.
struct AsyncCompiles::Helper {
  UninheritedDescriptor wake{Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))};
  std::deque<std::shared_ptr<AsyncCompile>> queue KCACHE_GUARDED_BY(mutex);
  bool has_ended KCACHE_GUARDED_BY(mutex) = false;
};

Result<> AsyncCompiles::start(const std::shared_ptr<AsyncCompile>& compile) {
  if (compile->bypasses_cache_) {
    compile->finish(ClientPool::bypass());
    return {};
  }
  // The previous Helper is destroyed after the lock is released, because in a forked child it may still hold
  // programs.
  std::shared_ptr<Helper> previous_helper;
  const Lock lock(mutex);
  if (!helper_ || helper_->has_ended || !helper_->wake) {
    auto helper = std::make_shared<Helper>();
    if (!helper->wake) return system_failure("cannot start a helper thread", errno);
    // The new thread inherits this mask, so it never receives the program's signals.
    sigset_t all;
    sigset_t previous_mask;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous_mask);
    Result<> started;
    try {
      std::thread(work, helper, compile->pool_).detach();
    } catch (const std::system_error& error) {
      started = system_failure("cannot start a helper thread", error.code().value());
    }
    pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
    if (!started) return started;
    previous_helper = std::exchange(helper_, std::move(helper));
  }
  helper_->queue.push_back(compile);
  eventfd_write(helper_->wake.get(), 1);
  return {};
}

void AsyncCompiles::work(const std::shared_ptr<Helper>& helper, const std::shared_ptr<ClientPool>& pool) {
  std::vector<std::shared_ptr<AsyncCompile>> taken;
  const auto take = [&] {
    std::deque<std::shared_ptr<AsyncCompile>> queue;
    {
      const Lock lock(mutex);
      eventfd_t ignored = 0;
      eventfd_read(helper->wake.get(), &ignored);
      queue.swap(helper->queue);
    }
    std::deque<PendingRequest> requests;
    for (const auto& compile : queue) {
      taken.push_back(compile);
      requests.push_back(
          {&compile->sent_, [compile](Result<Compiled> answer) { compile->finish(std::move(answer)); }});
    }
    return requests;
  };
  for (;;) {
    try {
      pool->run(take(), {helper->wake.get(), take});
    } catch (const std::exception&) {
      for (const auto& compile : taken) compile->finish(Error{ErrorCode::out_of_memory, "out of memory"});
    }
    taken.clear();

    const Lock lock(mutex);
    helper->has_ended = helper->queue.empty();
    if (helper->has_ended) return;
  }
}

}  // namespace kcache::core
