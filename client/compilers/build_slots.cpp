#include "client/compilers/build_slots.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "client/process/process_context.hpp"
#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {
namespace {

// A shell and a launcher such as ccache may stand between the build tool and the compiler.
constexpr int max_ancestors = 4;

// Each word follows a `separator`. Both tools take the last "-j", and have no limit if it lacks a number
// above zero.
std::optional<uint32_t> jobs_flag_in(std::string_view words, char separator) {
  const size_t flag = words.rfind(std::string{separator} + "-j");
  if (flag == std::string_view::npos) return std::nullopt;
  words.remove_prefix(std::min(words.find_first_not_of(separator, flag + 3), words.size()));
  uint32_t jobs = 0;
  std::from_chars(words.data(), words.data() + words.size(), jobs);
  return jobs > 0 ? jobs : UINT32_MAX;
}

uint32_t usual_slots_of_ninja() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  const auto cores = static_cast<uint32_t>(CPU_COUNT(&allowed));
  return cores > 2 ? cores + 2 : cores + 1;
}

}  // namespace

uint32_t build_slots() {
  pid_t process = getppid();
  for (int level = 0; level < max_ancestors && process > 0; ++level) {
    const std::string folder = "/proc/" + std::to_string(process);
    // This begins with "PID (NAME) STATE PARENT".
    const auto status = read_file(folder + "/stat");
    const size_t name_end = status ? status->rfind(") ") : std::string::npos;
    if (name_end == std::string::npos) break;
    const std::string_view head = std::string_view(*status).substr(0, name_end);
    if (head.ends_with("(make") || head.ends_with("(gmake")) {
      // The variables of the command line come after the flags.
      const std::string flags = ' ' + environment_value("MAKEFLAGS");
      return jobs_flag_in(std::string_view(flags).substr(0, flags.find(" -- ")), ' ').value_or(1);
    }
    if (head.ends_with("(ninja") || head.ends_with("(ninja-build")) {
      const auto command = read_file(folder + "/cmdline");
      return jobs_flag_in(command ? *command : "", '\0').value_or(usual_slots_of_ninja());
    }
    process = 0;
    std::from_chars(status->data() + std::min(name_end + 4, status->size()), status->data() + status->size(),
                    process);
  }
  return 0;
}

}  // namespace kcache::core
