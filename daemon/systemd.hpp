#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "common/descriptor.hpp"

namespace kcache::core {

// All of these do nothing when the daemon is not run by systemd.

struct InheritedSockets {
  Descriptor socket;
  // The one whose FileDescriptorName is "admin", or else the second.
  Descriptor admin;
};
Result<InheritedSockets> take_inherited_sockets();

// Such as "READY=1".
void notify_systemd(const std::string& state);

// To standard error. For the journal: without times, and with priorities.
void set_up_logging();

}  // namespace kcache::core
