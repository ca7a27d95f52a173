#pragma once

#include <optional>

#include "common/binary/cubin.hpp"

namespace kcache::core {

// Holds the limits of one multiprocessor of an architecture.
struct Multiprocessor {
  int arch;
  int threads;
  int blocks;
  int shared_kibibytes;
};

// Returns null for an architecture that kcache does not know.
const Multiprocessor* multiprocessor_of(int arch);

struct Occupancy {
  // This is the largest of the block sizes that keep the most threads resident.
  int block_size = 0;
  int blocks = 0;
  // This is the number of resident threads, divided by the multiprocessor's limit.
  double fraction = 0;
};

// Returns the best occupancy of a kernel that uses no dynamic shared memory. It is computed here so that
// building kcache needs no toolkit. The tests compare it with the toolkit's cuda_occupancy.h.
Occupancy best_occupancy(const Multiprocessor& multiprocessor, const KernelFigures& kernel);

}  // namespace kcache::core
