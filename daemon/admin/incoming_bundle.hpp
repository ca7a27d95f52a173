#pragma once

#include <cstdint>
#include <future>

#include "common/base/mutex.hpp"
#include "common/os/descriptor.hpp"
#include "daemon/store/bundle.hpp"

namespace kcache::core {

// Collects a bundle in a file, while a thread of its own checks what has been written so far.
class IncomingBundle {
 public:
  IncomingBundle(Descriptor file, uint64_t max_entry_bytes) : file_(std::move(file)) {
    checked_ = std::async([this, max_entry_bytes] {
      return check_bundle(file_.get(), max_entry_bytes, std::bind_front(&IncomingBundle::await_size, this));
    });
  }
  ~IncomingBundle() { note_growth(0, /*is_last=*/true); }

  // Returns false, with errno set, if the bytes cannot be written.
  bool append(std::string_view bytes) {
    if (!write_all(file_.get(), bytes)) return false;
    note_growth(bytes.size(), /*is_last=*/false);
    return true;
  }

  // Returns the file if it is a whole and sound bundle. Call this once, after the last append().
  Result<int> finish() {
    note_growth(0, /*is_last=*/true);
    if (const auto checked = checked_.get(); !checked) return checked.error();
    return file_.get();
  }

 private:
  void note_growth(uint64_t bytes, bool is_last) {
    const Lock lock(mutex_);
    size_ += bytes;
    has_ended_ = is_last;
    grown_.notify_one();
  }

  uint64_t await_size(uint64_t wanted) {
    const Lock lock(mutex_);
    while (size_ < wanted && !has_ended_) grown_.wait(mutex_);
    return size_;
  }

  const Descriptor file_;
  Mutex mutex_;
  Condition grown_;
  uint64_t size_ KCACHE_GUARDED_BY(mutex_) = 0;
  bool has_ended_ KCACHE_GUARDED_BY(mutex_) = false;
  // This comes last, because its destructor waits for the thread that uses the others.
  std::future<Result<uint64_t>> checked_;
};

}  // namespace kcache::core
