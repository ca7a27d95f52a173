#pragma once

#include <cstdint>
#include <string>
#include <thread>
#include <vector>

// Turns the times of a job's requests into time on the clock, in which what ran side by side counts once.
namespace kcache::core {

// One thread's wait for one request.
struct Wait {
  uint32_t process = 0;
  uint32_t thread = 0;
  uint64_t start_us = 0;
  uint64_t end_us = 0;
  // A hit has these two: its entry, and the time that making the entry took.
  std::string key = {};
  uint64_t compile_us = 0;
  // So many such compiles would have run at once, if that is known. They are either one thread's requests in
  // a row, for which it has a pool, or the commands of a build.
  uint32_t slots = 0;
  // The job itself makes such a result, and not the daemon.
  bool is_supplied = false;
};

// Returns for how long at least one thread was waiting.
uint64_t waited_us(std::vector<Wait> waits);

// Estimates how much later the job would have ended if it had compiled what has hit. The daemon can run
// `workers` compiles at once.
uint64_t saved_us(std::vector<Wait> waits, uint32_t workers = std::thread::hardware_concurrency());

}  // namespace kcache::core
