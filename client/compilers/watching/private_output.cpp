#include "client/compilers/watching/private_output.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/compilers/commands/command.hpp"
#include "common/base/text.hpp"

namespace kcache::core {
namespace {

// Opening this path gives a file position of its own, which dup() would not.
std::string path_of_descriptor(const Descriptor& file) {
  return "/proc/self/fd/" + std::to_string(file.get());
}

}  // namespace

Descriptor PrivateOutput::take(const SeenCall& call) {
  if (call.kind == SeenCall::Kind::unclear) {
    may_divert_ = is_diverted_ = false;
  } else if (call.kind != SeenCall::Kind::starts && call.path != path_) {
    return {};
  }
  if (call.opening && may_divert_) {
    const int flags = call.opening->flags;
    if ((flags & (O_TRUNC | O_EXCL)) == O_TRUNC) create(*call.opening);
    if (is_diverted_) {
      Descriptor file(open(path_of_descriptor(private_).c_str(), (flags & ~O_NOFOLLOW) | O_CLOEXEC, 0));
      if (file) return file;
    }
  }
  copy_to_real_file();
  if (call.kind == SeenCall::Kind::writes) note_other_write(call);
  return {};
}

// The real file is opened as the stage would have opened it. If that fails, the stage's own call does too.
void PrivateOutput::create(const SeenCall::Opening& opening) {
  private_ = {};
  copied_.clear();
  renamed_.reset();
  real_ = Descriptor(open(path_.c_str(), opening.flags | O_CLOEXEC, opening.mode));
  if (real_) private_ = Descriptor(memfd_create("kcache-output", MFD_CLOEXEC));
  is_diverted_ = static_cast<bool>(private_);
}

void PrivateOutput::note_other_write(const SeenCall& call) {
  is_diverted_ = false;
  renamed_.reset();
  if (call.former_path.empty()) return;
  if (auto draft = read_file(call.former_path)) renamed_ = std::move(*draft);
}

void PrivateOutput::copy_to_real_file() {
  if (!private_) return;
  std::string bytes;
  const bool is_read = lseek(private_.get(), 0, SEEK_SET) == 0 && read_to_end(private_.get(), bytes);
  if (is_read && bytes == copied_) return;
  const bool is_copied = is_read && (copied_.empty() || ftruncate(real_.get(), 0) == 0) &&
                         lseek(real_.get(), 0, SEEK_SET) == 0 && write_all(real_.get(), bytes);
  if (!is_copied) outcome_ = system_failure("cannot write " + path_, errno);
  copied_ = std::move(bytes);
}

Result<> PrivateOutput::finish() {
  copy_to_real_file();
  // A network file system may report a full disk only now.
  if (real_ && close(real_.release()) != 0) outcome_ = system_failure("cannot write " + path_, errno);
  private_ = {};
  return outcome_;
}

Result<std::string> PrivateOutput::content() const {
  if (renamed_) return *renamed_;
  if (is_diverted_) return copied_;
  return not_cacheable("the compiler has not written " + in_quotes(path_) + " as a new file");
}

}  // namespace kcache::core
