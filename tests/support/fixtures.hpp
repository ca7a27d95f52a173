#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "tests/support/test_bed.hpp"

namespace kcache::testing {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::Not;

// A test that runs inside a test bed's folder.
class BedTest : public ::testing::Test, public TestBed {
 protected:
  BedTest() { fs::current_path(root()); }
  ~BedTest() override;

  // So that a busy machine fails no test, clients wait much longer than usual for a silent daemon. This ends
  // that for the rest of the test. Call it while no other thread runs a client.
  static void use_default_silence_limit();

  // The daemon's answer must be served in this way, and be all that plain NVRTC gives now.
  Compiled expect_served(const Request& request, Served served) const;
  void expect_direct(const Request& request, const CompileOutput& output) const;
  // The request must be served from what the first release has stored in tests/data. That was compiled by
  // CUDA 12 on x86-64, so elsewhere only the code is checked.
  void expect_first_release_hit(Request request) const;
  // The request must end with an error of this kind, whose message has `text` in it.
  void expect_error(Request request, ErrorCode code, const std::string& text) const;

  // The new daemon counts from zero.
  void restart_daemon(const Strings& flags = {});
  // Has a daemon that was started with "--config kcached.toml" read this, and waits until it logs `outcome`.
  void reload(const std::string& config, const std::string& outcome = "reloaded");

  // cachectl must end with this status, and say this.
  void expect_refusal(const Launch& launch, int status, const std::string& text) const;
  void expect_refusal(const Strings& arguments, int status, const std::string& text) const {
    expect_refusal(cachectl_launch(arguments), status, text);
  }

  // A working toolkit with the same version and soname, but other bytes: as a patch release is.
  std::string patched_copy(const std::string& folder, const std::string& patch) const;
};

class DaemonTest : public BedTest {
 protected:
  void SetUp() override { start_daemon(); }
};

// `prologue`, and then a kernel that stores the macro VALUE.
std::string value_kernel(const std::string& prologue);
std::string define_value(int value);

// Keeps the preprocessor busy for years, in little memory.
Request endless_request();

// A kernel that stores this value.
Request numbered(int value);

// Some behaviour shows only when a time limit passes, while a healthy party has to keep within that limit. So
// this tries ever longer limits until `attempt` returns true. A fault fails with all of them.
bool holds_with_some_limit(const std::function<bool(std::chrono::milliseconds limit)>& attempt);

// From now on, only this test's processes see what it mounts. False without the right to mount.
bool make_mounts_private();
// A tmpfs that only this test's processes see. It makes the folder.
bool mount_private(const std::string& folder, const char* options = "", unsigned long flags = 0);

#define SKIP_UNLESS_MOUNTS() \
  if (!make_mounts_private()) GTEST_SKIP() << "mounting a file system needs root"

#define SKIP_UNLESS_ROOT() \
  if (geteuid() != 0) GTEST_SKIP() << "acting as other users needs root"

}  // namespace kcache::testing
