#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "common/os/descriptor.hpp"

namespace kcache::core {

// The daemon may call all of these without systemd. It then inherits no sockets and notifies nobody.

struct InheritedSockets {
  Descriptor socket;
  // This is the socket whose FileDescriptorName is "admin", or else the second one.
  Descriptor admin;
};
Result<InheritedSockets> take_inherited_sockets();

// Sends systemd a state, such as "READY=1".
void notify_systemd(const std::string& state);

// Sends the log to standard error. If that is the journal, each line has a priority and no time.
void set_up_logging();

}  // namespace kcache::core
