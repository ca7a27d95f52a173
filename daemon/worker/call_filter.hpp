#pragma once

#include <seccomp.h>

#include <initializer_list>
#include <memory>

#include "common/result.hpp"

namespace kcache::core {

// Such as "openat", or the number if libseccomp does not know it.
std::string system_call_name(int number);

// A seccomp filter in the making. It starts with the calls that any computing needs.
class CallFilter {
 public:
  explicit CallFilter(uint32_t otherwise);

  void rule(uint32_t action, int call, std::initializer_list<scmp_arg_cmp> conditions = {});
  void allow(int call, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    rule(SCMP_ACT_ALLOW, call, conditions);
  }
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
};

}  // namespace kcache::core
