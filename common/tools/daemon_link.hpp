#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/tools/worker_messages.hpp"

// A worker talks to the daemon through these functions. They exit the worker if the daemon has gone.
namespace kcache::core {

void send_to_daemon(std::string_view frames);
std::string receive_from_daemon(FrameType expected);

// These end the worker. They allocate nothing, so they can be called from anywhere.
[[noreturn]] void decline(std::string_view reason, std::string_view detail = {});
[[noreturn]] void report_out_of_memory();
[[noreturn]] void report_use_of_time();
[[noreturn]] void report_denied_call(uint64_t number);

}  // namespace kcache::core
