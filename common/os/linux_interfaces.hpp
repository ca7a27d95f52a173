#pragma once

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>

// The wheel is built with the headers of glibc 2.28 and Linux 4.18, but must use what a newer kernel offers.
// So this file declares those parts of the kernel's interface itself. The numbers are the same on x86-64 and
// AArch64, and an older kernel refuses or ignores them.
namespace kcache::core {

inline long thread_id() {
  return syscall(SYS_gettid);
}

// These are MADV_POPULATE_READ and MADV_POPULATE_WRITE of Linux 5.14.
inline constexpr int populate_for_reading = 22;
inline constexpr int populate_for_writing = 23;

// These are STATX_MNT_ID of Linux 5.8 and STATX_MNT_ID_UNIQUE of Linux 6.8.
inline constexpr unsigned ask_mount_id = 0x1000;
inline constexpr unsigned ask_unique_mount_id = 0x4000;

// Returns the field stx_mnt_id.
inline uint64_t mount_id_in(const struct statx& status) {
  constexpr size_t offset = 0x90;
  uint64_t id = 0;
  std::memcpy(&id, reinterpret_cast<const char*>(&status) + offset, sizeof id);
  return id;
}

// This is the first version of Landlock, from Linux 5.13.
namespace landlock {

inline constexpr long create_ruleset_call = 444;
inline constexpr long add_rule_call = 445;
inline constexpr long restrict_self_call = 446;

inline constexpr unsigned ask_version = 1;
inline constexpr uint64_t read_file_access = 1 << 2;
inline constexpr uint64_t every_access = (1 << 13) - 1;

struct [[gnu::packed]] PathRule {
  static constexpr int kind = 1;
  uint64_t allowed_access;
  int32_t folder;
};

}  // namespace landlock

}  // namespace kcache::core
