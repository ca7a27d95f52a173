#include "common/os/sandbox_support.hpp"

#include <seccomp.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>

#include "common/os/linux_interfaces.hpp"

namespace kcache::core {

bool can_confine_reading() {
  static const bool available = syscall(landlock::create_ruleset_call, nullptr, 0, landlock::ask_version) > 0;
  return available;
}

std::string system_call_name(int number) {
  const std::unique_ptr<char, decltype(&std::free)> name(
      seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number), std::free);
  return name ? name.get() : "number " + std::to_string(number);
}

}  // namespace kcache::core
