#pragma once

#include <string>

#include "common/os/descriptor.hpp"

// What a compiler prints depends on where its standard output and standard error lead.
namespace kcache::core {

// Returns whether the two are the same file, in which their order shows.
bool are_streams_merged();

// Says which streams are terminals, and how wide. It is empty if the compiler prints to none.
std::string describe_terminals();

// Stands in for one of the two streams while a run is watched.
struct StreamPipe {
  // If the stream is a terminal, so is its stand-in, because compilers colour their messages only there.
  Result<> open();

  int descriptor = 0;
  Descriptor reading = {};
  Descriptor writing = {};
};

}  // namespace kcache::core
