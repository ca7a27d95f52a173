#pragma once

#include <seccomp.h>

#include <initializer_list>
#include <memory>

#include "common/base/result.hpp"

namespace kcache::core {

// Builds a seccomp filter. It starts out allowing the system calls that any computation needs. It is a local
// variable of the function that confines a warm parent or a worker, and only that thread uses it.
//
// Calls are given by name, and libseccomp looks their numbers up. SCMP_SYS() would take them from the
// kernel's headers, and gives a placeholder that matches nothing for a call that is newer than those.
class CallFilter {
 public:
  // `otherwise` is the action for a call that no rule matches.
  explicit CallFilter(uint32_t otherwise);

  void rule(uint32_t action, const char* call, std::initializer_list<scmp_arg_cmp> conditions = {});
  void allow(const char* call, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    rule(SCMP_ACT_ALLOW, call, conditions);
  }
  // Applies the filter, or returns the first failure of any step so far.
  Result<> load();

  static constexpr scmp_arg_cmp equals(unsigned argument, uint64_t value) {
    return {argument, SCMP_CMP_EQ, value, 0};
  }
  static constexpr scmp_arg_cmp has_bits(unsigned argument, uint64_t mask, uint64_t bits) {
    return {argument, SCMP_CMP_MASKED_EQ, mask, bits};
  }

 private:
  std::unique_ptr<void, decltype(&seccomp_release)> filter_;
  int failure_;
  const char* failed_call_ = nullptr;
};

}  // namespace kcache::core
