#pragma once

#include <optional>

#include "common/cubin.hpp"

namespace kcache::core {

// One multiprocessor of an architecture.
struct Multiprocessor {
  int arch;
  int threads;
  int blocks;
  int shared_kibibytes;
};

// Null for an architecture that is not known here.
const Multiprocessor* multiprocessor_of(int arch);

struct Occupancy {
  // The largest of the block sizes that keep the most threads resident.
  int block_size = 0;
  int blocks = 0;
  // Resident threads, as a part of the most that there can be.
  double fraction = 0;
};

// Without dynamic shared memory. It is worked out here so that building kcache needs no toolkit.
// The tests hold it to the toolkit's cuda_occupancy.h.
Occupancy best_occupancy(const Multiprocessor& multiprocessor, const KernelFigures& kernel);

}  // namespace kcache::core
