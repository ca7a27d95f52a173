#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <utility>

#include "common/base/units.hpp"

namespace kcache::core {

// Works on a few batches of entries side by side, and gives their results in the order in which they were
// started. One thread uses it at a time, and its destructor waits for the work.
template <typename T>
class Batches {
 public:
  // A batch should have about this many bytes of entries.
  static constexpr uint64_t usual_bytes = 2 * mebibyte;

  bool empty() const { return running_.empty(); }
  // This bounds the threads and the memory. A very large entry has no other batch started after it.
  bool is_full() const { return running_.size() >= max_batches || bytes_ >= max_bytes; }

  template <typename Work>
  void start(uint64_t bytes, Work work) {
    running_.emplace_back(bytes, std::async(std::move(work)));
    bytes_ += bytes;
  }

  // Waits for the oldest batch, of which there must be one.
  T take() {
    auto [bytes, result] = std::move(running_.front());
    running_.pop_front();
    bytes_ -= bytes;
    return result.get();
  }

 private:
  static constexpr size_t max_batches = 3;
  static constexpr uint64_t max_bytes = 64 * mebibyte;

  std::deque<std::pair<uint64_t, std::future<T>>> running_;
  uint64_t bytes_ = 0;
};

}  // namespace kcache::core
