#include "client/library/pending.hpp"

#include <unistd.h>

#include <algorithm>
#include <climits>

#include "client/pool/boundary.hpp"
#include "client/process/background.hpp"
#include "common/base/text.hpp"
#include "common/tools/nvrtc/input/nvrtc_input.hpp"
#include "common/tools/nvrtc/input/nvrtc_options.hpp"

namespace kcache::core {
namespace {

std::string working_directory() {
  char directory[PATH_MAX];
  return getcwd(directory, sizeof directory) != nullptr ? directory : "";
}

bool has_relative_includes(const Request* request) {
  for (const NvrtcOption& option : scan_options(request->options)) {
    if (option.kind == OptionKind::include_path && !option.value.starts_with('/')) return true;
  }
  const NvrtcInput& input = nvrtc_input(*request);
  if (request->name.starts_with('/') || !input.header_sets.empty()) return false;
  return contains(input.source.text, "include \"") || contains(input.source.text, "include\"");
}

std::function<Result<>()> directory_check(const std::vector<const Request*>& requests) {
  const auto relative = std::ranges::find_if(requests, has_relative_includes);
  if (relative == requests.end()) return []() -> Result<> { return {}; };
  return [name = (*relative)->name, directory = working_directory()]() -> Result<> {
    if (directory == working_directory()) return {};
    return Error::invalid(printable(name) +
                          " has relative includes, and the working directory has changed from " +
                          printable(directory) + " since it was started");
  };
}

}  // namespace

PendingProgram::PendingProgram(std::shared_ptr<ClientPool> pool, const std::vector<const Request*>& requests,
                               std::function<ProgramHandle()> make)
    : pool_(std::move(pool)), make_(std::move(make)), check_directory_(directory_check(requests)) {}

Result<> PendingProgram::start_request(SharedConnection* connection, Request request) {
  const auto asked = std::make_shared<SharedRequest>(std::move(request), check_directory_);
  {
    const Lock lock(mutex);
    asked_ = asked;
  }
  if (connection != nullptr) return connection->start(pool_, asked);
  asked->finish(ClientPool::bypass());
  return {};
}

Result<> PendingProgram::start_in_background() {
  if (auto waited = wait_for_room_in_background(); !waited) return waited;
  return run_task(make_);
}

bool PendingProgram::wait(Latch::Deadline deadline) {
  if (finished_.is_open()) return true;
  std::shared_ptr<SharedRequest> asked;
  bool was_forked = false;
  {
    const Lock lock(mutex);
    was_forked = std::exchange(generation_, fork_generation()) != fork_generation();
    if (was_forked) asked_.reset();
    asked = asked_;
  }
  if (was_forked) {
    if (const auto started = run_task(make_); !started) finish(failed_program(started.error()));
  }
  if (asked) {
    if (!asked->wait(deadline)) return finished_.is_open();
    {
      const Lock lock(mutex);
      asked = std::exchange(asked_, nullptr);
    }
    if (asked) conclude(*asked);
  }
  return finished_.wait(deadline);
}

ProgramHandle PendingProgram::program() const {
  const Lock lock(mutex);
  return ProgramHandle(kcache_program_retain(program_.get()));
}

void PendingProgram::cancel() {
  is_cancelled_ = true;
  std::shared_ptr<SharedRequest> asked;
  {
    const Lock lock(mutex);
    asked.swap(asked_);
  }
  finish(failed_program(CancelScope::error()));
  if (asked) asked->withdraw();
}

void PendingProgram::conclude(SharedRequest& asked) {
  try {
    Request sent;
    Result<Compiled> answer = asked.take_answer(sent);
    if (is_cancelled_) return;
    if (!pool_->must_fall_back(sent, answer))
      return finish(make_program(sent, pool_->conclude(sent, std::move(answer))));
    const auto started =
        run_task([pool = pool_, sent, answer] { return make_program(sent, pool->conclude(sent, answer)); });
    if (!started) finish(failed_program(started.error()));
  } catch (const std::exception&) {
    finish(nullptr);
  }
}

Result<> PendingProgram::run_task(std::function<ProgramHandle()> task) {
  return run_in_background([self = shared_from_this(), task = std::move(task)] {
    if (self->is_cancelled_) return;
    try {
      const CancelScope scope([&] { return self->is_cancelled_.load(); });
      Result<> same = self->check_directory_();
      ProgramHandle program = same ? task() : nullptr;
      if (same) same = self->check_directory_();
      self->finish(same ? std::move(program) : failed_program(same.error()));
    } catch (const std::exception&) {
      self->finish(nullptr);
    }
  });
}

// Only the first call has an effect.
void PendingProgram::finish(ProgramHandle program) {
  const Lock lock(mutex);
  if (finished_.is_open()) return;
  program_.swap(program);
  finished_.open();
}

}  // namespace kcache::core

using namespace kcache::core;

int kcache_pending_is_ready(const kcache_pending* pending) {
  return kcache_pending_wait_for(pending, 0);
}

int kcache_pending_wait_for(const kcache_pending* pending, uint64_t milliseconds) {
  bool is_ready = false;
  guarded({pending}, [&]() -> Result<> {
    const CancelScope scope(pending->should_cancel);
    is_ready = pending->program->wait(std::chrono::steady_clock::now() + at_most_a_year(milliseconds));
    return {};
  });
  return is_ready ? 1 : 0;
}

kcache_status kcache_pending_wait(const kcache_pending* pending, kcache_program** program) {
  if (program != nullptr) *program = nullptr;
  return guarded({pending, program}, [&] {
    const CancelScope scope(pending->should_cancel);
    if (!pending->program->wait(Latch::Deadline::max())) pending->program->cancel();
    ProgramHandle made = pending->program->program();
    if (!made) throw std::bad_alloc();
    return hand_over(std::move(made), program);
  });
}

kcache_status kcache_pending_cancel(kcache_pending* pending) {
  return guarded({pending}, [&]() -> Result<> {
    pending->program->cancel();
    return {};
  });
}

void kcache_pending_release(kcache_pending* pending) {
  delete pending;
}
