/* What the stand-in libcuda.so.1 has beyond the Driver API. */
#ifndef KCACHE_TESTS_GPU_DRIVER_H
#define KCACHE_TESTS_GPU_DRIVER_H

#include <array>
#include <string>
#include <vector>

struct StandInLaunch {
  std::string kernel;
  int code_arch = 0;
  int device = 0;
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  std::array<unsigned, 3> cluster{};
  unsigned shared_bytes = 0;
  bool cooperative = false;
  const void* stream = nullptr;
  std::vector<std::string> arguments;
};

/* How often a function has been called. An empty name stands for all of them. */
extern "C" int stand_in_calls(const char* function);
extern "C" void stand_in_last_launch(StandInLaunch* launch);

#endif
