#include "client/compilers/watching/streams.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <cstdlib>

namespace kcache::core {
namespace {

winsize size_of_terminal(int descriptor) {
  winsize size{};
  ioctl(descriptor, TIOCGWINSZ, &size);
  return size;
}

Result<> open_terminal(StreamPipe& pipe) {
  constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  pipe.reading = Descriptor(posix_openpt(flags));
  char name[64];
  if (pipe.reading && unlockpt(pipe.reading.get()) == 0 &&
      ptsname_r(pipe.reading.get(), name, sizeof name) == 0)
    pipe.writing = Descriptor(open(name, flags));
  termios settings{};
  if (!pipe.writing || tcgetattr(pipe.writing.get(), &settings) != 0)
    return system_failure("cannot make a terminal for the compiler's messages", errno);
  // The real terminal translates the line ends.
  cfmakeraw(&settings);
  tcsetattr(pipe.writing.get(), TCSANOW, &settings);
  const winsize size = size_of_terminal(pipe.descriptor);
  ioctl(pipe.writing.get(), TIOCSWINSZ, &size);
  return {};
}

}  // namespace

bool are_streams_merged() {
  struct stat out {};
  struct stat error {};
  return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &error) == 0 && out.st_dev == error.st_dev &&
         out.st_ino == error.st_ino;
}

std::string describe_terminals() {
  if (isatty(STDOUT_FILENO) == 0 && isatty(STDERR_FILENO) == 0) return "";
  std::string widths;
  // GCC takes the width from standard input.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    widths += (isatty(stream) != 0 ? std::to_string(size_of_terminal(stream).ws_col) : "none") + " ";
  return widths;
}

Result<> StreamPipe::open() {
  if (isatty(descriptor) != 0) return open_terminal(*this);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return system_failure("cannot make a pipe", errno);
  reading = Descriptor(ends[0]);
  writing = Descriptor(ends[1]);
  return {};
}

}  // namespace kcache::core
