#include "client/compilers/processor.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <fstream>
#include <set>

namespace kcache::core {
namespace {

#if defined(__x86_64__)
// The cores are alike, and the kernel takes long to describe hundreds of them.
constexpr bool reads_every_core = false;

// The compilers ask the processor itself, and so also see the features that the kernel has no name for.
std::string features_by_cpuid() {
  constexpr std::pair<unsigned, unsigned> leaves[] = {{1, 0},    {7, 0},    {7, 1},    {0xd, 1},
                                                      {0x14, 0}, {0x19, 0}, {0x24, 0}, {0x80000001, 0}};
  std::string features;
  for (const auto& [leaf, part] : leaves) {
    unsigned a = 0;
    unsigned b = 0;
    unsigned c = 0;
    unsigned d = 0;
    __get_cpuid_count(leaf, part, &a, &b, &c, &d);
    // These have the number of the core that asks, and a size that the kernel chooses.
    if (leaf == 1 || leaf == 0xd) b = 0;
    for (const unsigned value : {a, b, c, d}) features += std::to_string(value) + " ";
  }
  return features;
}
#else
constexpr bool reads_every_core = true;

std::string features_by_cpuid() {
  return "";
}
#endif

// The other lines count cores, or change with the clock and the microcode.
bool describes_model(std::string_view line) {
  for (const char* start :
       {"vendor_id", "cpu family", "model", "stepping", "cache size", "flags", "Features", "CPU "}) {
    if (line.starts_with(start)) return true;
  }
  return false;
}

}  // namespace

std::string describe_processor() {
  std::set<std::string> lines;
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && (reads_every_core || !line.empty());) {
    if (describes_model(line)) lines.insert(line);
  }
  std::string description = features_by_cpuid();
  for (const std::string& line : lines) description.append(line).append("\n");
  return description;
}

}  // namespace kcache::core
