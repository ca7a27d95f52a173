#include "client/cachectl/output/kernel_names.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "common/base/units.hpp"
#include "common/binary/cubin.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {
namespace {

constexpr rlim_t max_demangling_seconds = 1;
constexpr rlim_t max_demangling_bytes = 64 * mebibyte;
constexpr size_t max_demangled_bytes = 16 * mebibyte;

// Each name is followed by a NUL.
[[noreturn]] void write_demangled(const std::vector<std::string>& symbols, int output) {
  const auto pages = read_file("/proc/self/statm");
  const rlim_t mapped_bytes = pages ? std::strtoull(pages->c_str(), nullptr, 10) * getpagesize() : 0;
  const rlimit space{mapped_bytes + max_demangling_bytes, mapped_bytes + max_demangling_bytes};
  const rlimit time{max_demangling_seconds, max_demangling_seconds};
  setrlimit(RLIMIT_AS, &space);
  setrlimit(RLIMIT_CPU, &time);
  try {
    size_t written = 0;
    for (const std::string& symbol : symbols) {
      const std::string name = demangled(symbol);
      written += name.size();
      if (written > max_demangled_bytes || !write_all(output, {name.c_str(), name.size() + 1})) break;
    }
  } catch (const std::bad_alloc&) {
    _exit(EXIT_FAILURE);
  }
  _exit(EXIT_SUCCESS);
}

}  // namespace

// The demangler cannot be interrupted, so it runs in a child that the kernel ends.
std::vector<std::string> demangled_within_bounds(std::vector<std::string> symbols) {
  auto pipe = make_pipe();
  if (!pipe) return symbols;
  const pid_t child = fork();
  if (child < 0) return symbols;
  if (child == 0) write_demangled(symbols, pipe->writing.get());
  pipe->writing = Descriptor();
  std::string names;
  read_to_end(pipe->reading.get(), names);
  waitpid(child, nullptr, 0);

  size_t start = 0;
  for (std::string& symbol : symbols) {
    const size_t end = names.find('\0', start);
    if (end == std::string::npos) break;
    symbol = names.substr(start, end - start);
    start = end + 1;
  }
  return symbols;
}

}  // namespace kcache::core
