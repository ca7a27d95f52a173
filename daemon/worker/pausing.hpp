#pragma once

#include "daemon/worker/remote_files.hpp"

// A worker whose input is in pieces faults when the compiler wants more text than it has been given. The
// handler of that fault forks. The child gets the rest of the text, and goes on with the compile. The worker
// itself stays in the handler, and is from then on a snapshot: for each later compile it forks a worker,
// which returns from the handler with that compile's text.
namespace kcache::core {

// Installs the handler. Call it before the process enters its sandbox.
void catch_pauses();

// Tightens the sandbox of a worker that will not become a snapshot.
void give_up_forking();

// Tells the handler what to pause. Both must last as long as the process.
void pause_for(PiecewiseInput& input, RemoteFiles& files);

}  // namespace kcache::core
