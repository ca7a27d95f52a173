#include "tests/support/scratch.hpp"

#include <sys/stat.h>
#include <sys/statfs.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <thread>

#include "common/files/file_observer.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::testing {

namespace fs = std::filesystem;

void wait_until(const std::string& what, const std::function<bool()>& condition) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    if (waited > 3min) throw std::runtime_error("waited in vain until " + what);
    // Many conditions start a program, so a long wait asks less often and leaves the cores to other tests.
    std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(waited / 8, 5ms, 100ms));
  }
}

Strings operator+(Strings first, const Strings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Scratch::Scratch() : root_("/var/tmp/kcache-test-XXXXXX") {
  if (mkdtemp(root_.data()) == nullptr) throw std::runtime_error("cannot create " + root_);
  // Some tests act as other users.
  chmod(root_.c_str(), 0755);
  root_ = fs::canonical(root_);
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

std::string Scratch::write(const std::string& name, const std::string& content) const {
  fs::create_directories(fs::path(path(name)).parent_path());
  must(write_file(path(name), content));
  return path(name);
}

std::string Scratch::read(const std::string& name) const {
  return must(read_file(path(name)));
}

bool wait_until_settled(const std::string& path) {
  struct statfs mount {};
  statfs(path.c_str(), &mount);
  if (is_unsettled(FileObserver().observe(path, false).signature, mount.f_type, UINT64_MAX)) return false;
  wait_until(path + " has settled",
             [&] { return FileObserver().observe(path, false).kind == FileKind::regular; });
  return true;
}

}  // namespace kcache::testing
