#include "common/files/probe.hpp"

#include <cerrno>
#include <utility>

namespace kcache::core {
namespace {

// NVRTC prints which of these it met, so they are different outcomes.
constexpr std::pair<FileKind, int> failures[] = {
    {FileKind::absent, ENOENT},    {FileKind::unreadable, EACCES},
    {FileKind::unreadable, EPERM}, {FileKind::not_a_directory, ENOTDIR},
    {FileKind::link_loop, ELOOP},  {FileKind::name_too_long, ENAMETOOLONG}};

}  // namespace

FileKind kind_of_errno(int error_number) {
  for (const auto& [kind, number] : failures) {
    if (number == error_number) return kind;
  }
  return FileKind::unknown;
}

int errno_of_kind(FileKind kind) {
  for (const auto& [known, number] : failures) {
    if (known == kind) return number;
  }
  return 0;
}

}  // namespace kcache::core
