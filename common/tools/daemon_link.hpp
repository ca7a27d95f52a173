#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "common/tools/worker_messages.hpp"

// A worker talks to the daemon through these functions. They exit the worker if the daemon has gone.
namespace kcache::core {

void send_to_daemon(std::string_view frames);
std::string receive_from_daemon(FrameType expected);

// Ends the worker if the next frame is not a record of this type. It leaves no copy of the record in freed
// memory, which a snapshot would keep.
template <typename T>
T receive_record(FrameType expected);

// Reads a file as the compiler would, which makes a probe. Returns nothing if there is none.
std::optional<std::string> read_through_daemon(const std::string& path);

// These end the worker. They allocate nothing, so they can be called from anywhere.
[[noreturn]] void decline(std::string_view reason, std::string_view detail = {});
[[noreturn]] void report_out_of_memory();
[[noreturn]] void report_use_of_time();
[[noreturn]] void report_unfit(std::string_view reason);
[[noreturn]] void report_denied_call(uint64_t number);

template <typename T>
T receive_record(FrameType expected) {
  std::string bytes = receive_from_daemon(expected);
  std::optional<T> record = decode_record<T>(bytes);
  if (!record) decline("the worker could not read what the daemon sent");
  explicit_bzero(bytes.data(), bytes.size());
  return std::move(*record);
}

}  // namespace kcache::core
