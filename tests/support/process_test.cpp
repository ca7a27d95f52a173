// The processes that tests start must not depend on the shell that has started the tests.

#include <sys/socket.h>
#include <sys/wait.h>

#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

// Plays a test program that a shell has started as a background job. It stops a child, says so, and waits for
// the word that the shell has gone. It then ends the child with SIGTERM, and sends the child's status.
[[noreturn]] void run_background_job(int channel) {
  setpgid(0, 0);
  // The job outlives a hang-up, so that it can report. Its child does not inherit a handler.
  std::signal(SIGHUP, [](int /*number*/) {});
  try {
    Process child({{on_path("sleep"), "infinity"}});
    child.signal(SIGSTOP);
    wait_until("the child has stopped", [&] { return status_field(child.pid(), "State").starts_with('T'); });
    char word = 0;
    if (!write_all(channel, "s") || !read_exactly(channel, &word, 1)) _exit(1);
    child.signal(SIGTERM);
    child.signal(SIGCONT);
    write_all(channel, std::to_string(child.wait().status));
  } catch (const std::exception&) {
    _exit(1);
  }
  _exit(0);
}

// When a shell exits, the process group of its job becomes orphaned. If a member of the group is stopped at
// that moment, the kernel sends SIGHUP to all of them.
TEST(ChildProcess, GetsNoHangUpIfItIsStoppedWhenTheShellOfTheTestsExits) {
  int ends[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
  const Descriptor channel(ends[0]);
  Descriptor jobs_end(ends[1]);
  const pid_t shell = fork();
  ASSERT_GE(shell, 0);
  char word = 0;
  if (shell == 0) {
    setsid();
    if (fork() == 0) run_background_job(jobs_end.get());
    jobs_end = Descriptor();
    _exit(read_exactly(channel.get(), &word, 1) ? 0 : 1);
  }
  jobs_end = Descriptor();
  int status = -1;
  ASSERT_EQ(waitpid(shell, &status, 0), shell);
  ASSERT_EQ(status, 0);
  ASSERT_TRUE(write_all(channel.get(), "g"));
  std::string childs_status;
  ASSERT_TRUE(read_to_end(channel.get(), childs_status));
  EXPECT_EQ(childs_status, std::to_string(128 + SIGTERM));
}

}  // namespace
}  // namespace kcache::testing
