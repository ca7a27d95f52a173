#pragma once

#include <memory>
#include <thread>

#include "common/base/units.hpp"

namespace kcache::core {

// Returns the value for any number of owners. If it holds many `bytes`, it is freed on a thread of its own,
// because its last owner is often the event loop, and freeing 200 MB would hold that up for 30 ms.
template <typename T>
std::shared_ptr<const T> share_large(T value, uint64_t bytes) {
  if (bytes < 8 * mebibyte) return std::make_shared<const T>(std::move(value));
  const auto free_elsewhere = [](const T* large) {
    try {
      std::thread([large] { delete large; }).detach();
    } catch (const std::system_error&) {
      delete large;
    }
  };
  return {new T(std::move(value)), free_elsewhere};
}

}  // namespace kcache::core
