#include "client/pool/shared_connection.hpp"

#include <sys/eventfd.h>

#include <unordered_set>

#include "client/pool/client_pool.hpp"
#include "client/process/background.hpp"

namespace kcache::core {

Result<Compiled> SharedRequest::take_answer(Request& sent) {
  // The helper thread may still be using a request that was withdrawn.
  if (!is_withdrawn_) sent = request_;
  return std::move(answer_);
}

void SharedRequest::finish(Result<Compiled> answer) {
  if (answer && check_) {
    if (const auto checked = check_(); !checked) answer = checked.error();
  }
  if (is_finished_.exchange(true)) return;
  answer_ = std::move(answer);
  answered_.open();
}

void SharedRequest::withdraw() {
  is_withdrawn_ = true;
  finish(CancelScope::error());
}

// A Helper is the state that one helper thread shares with the threads that give it work. The thread and the
// SharedConnection own it together. After the thread has ended, the next request gets a new Helper and a new
// thread.
struct SharedConnection::Helper {
  UninheritedDescriptor wake{Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))};
  std::deque<std::shared_ptr<SharedRequest>> queue KCACHE_GUARDED_BY(mutex);
  // This counts the requests that are queued or have been sent.
  std::atomic<size_t> under_way = 0;
  bool has_ended KCACHE_GUARDED_BY(mutex) = false;
};

// A forked child has the Helper, but neither its thread nor its descriptor.
bool SharedConnection::has_helper() const {
  return helper_ && !helper_->has_ended && helper_->wake;
}

Result<> SharedConnection::start(const std::shared_ptr<ClientPool>& pool,
                                 const std::shared_ptr<SharedRequest>& request) {
  const auto has_room = [this] {
    const Lock lock(mutex);
    return !has_helper() || helper_->under_way < max_started_requests;
  };
  if (auto waited = wait_for_room(has_room); !waited) return waited;
  // The previous Helper is destroyed after the lock is released, because in a forked child it may still hold
  // many requests.
  std::shared_ptr<Helper> previous_helper;
  const Lock lock(mutex);
  if (!has_helper()) {
    auto helper = std::make_shared<Helper>();
    if (!helper->wake) return system_failure("cannot start a helper thread", errno);
    if (auto started = start_thread([helper, pool] { work(helper, pool); }); !started) return started;
    previous_helper = std::exchange(helper_, std::move(helper));
  }
  helper_->queue.push_back(request);
  ++helper_->under_way;
  eventfd_write(helper_->wake.get(), 1);
  return {};
}

void SharedConnection::work(const std::shared_ptr<Helper>& helper, const std::shared_ptr<ClientPool>& pool) {
  std::unordered_set<std::shared_ptr<SharedRequest>> taken;
  const auto end = [&](const std::shared_ptr<SharedRequest>& request, Result<Compiled> answer) {
    request->finish(std::move(answer));
    helper->under_way -= taken.erase(request);
  };
  const auto take = [&] {
    std::deque<std::shared_ptr<SharedRequest>> queue;
    {
      const Lock lock(mutex);
      eventfd_t ignored = 0;
      eventfd_read(helper->wake.get(), &ignored);
      queue.swap(helper->queue);
    }
    std::deque<PendingRequest> requests;
    for (const auto& request : queue) {
      taken.insert(request);
      const auto done = [&end, request](Result<Compiled> answer) { end(request, std::move(answer)); };
      requests.push_back({&request->request_, done, std::nullopt, &request->is_withdrawn_});
    }
    return requests;
  };
  for (;;) {
    try {
      pool->run(take(), {helper->wake.get(), take});
    } catch (const std::exception&) {
      while (!taken.empty())
        end(std::shared_ptr(*taken.begin()), Error{ErrorCode::out_of_memory, "out of memory"});
    }
    const Lock lock(mutex);
    helper->has_ended = helper->queue.empty();
    if (helper->has_ended) return;
  }
}

}  // namespace kcache::core
