#include "daemon/systemd.hpp"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <cstdlib>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

std::string_view journal_prefix(spdlog::level::level_enum level) {
  if (level >= spdlog::level::err) return SD_ERR;
  if (level == spdlog::level::warn) return SD_WARNING;
  return SD_INFO;
}

// Writes the prefix from which the journal takes a line's priority.
class Priority final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& into) override {
    const std::string_view prefix = journal_prefix(message.level);
    into.append(prefix.data(), prefix.data() + prefix.size());
  }

  std::unique_ptr<custom_flag_formatter> clone() const override { return std::make_unique<Priority>(); }
};

bool logs_to_journal() {
  struct stat status {};
  if (fstat(STDERR_FILENO, &status) != 0) return false;
  return environment_value("JOURNAL_STREAM") ==
         std::to_string(status.st_dev) + ":" + std::to_string(status.st_ino);
}

}  // namespace

Result<InheritedSockets> take_inherited_sockets() {
  char** names = nullptr;
  const int count = sd_listen_fds_with_names(/*unset_environment=*/1, &names);
  InheritedSockets sockets;
  bool are_usable = count <= 2;
  for (int index = 0; index < count; ++index) {
    const int number = SD_LISTEN_FDS_START + index;
    are_usable = are_usable && sd_is_socket(number, AF_UNIX, SOCK_STREAM, /*listening=*/1) > 0;
    const bool is_admin = names[index] == std::string_view("admin") || sockets.socket;
    Descriptor& destination = is_admin ? sockets.admin : sockets.socket;
    destination = Descriptor(number);
    std::free(names[index]);
  }
  std::free(names);
  if (!are_usable) return Error::invalid("systemd must pass one or two listening Unix stream sockets");
  return sockets;
}

void notify_systemd(const std::string& state) {
  sd_notify(0, state.c_str());
}

void set_up_logging() {
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<Priority>('*').set_pattern(logs_to_journal() ? "%*%v" : "%Y-%m-%d %T %n: %l: %v");
  spdlog::set_default_logger(spdlog::stderr_logger_mt("kcached"));
  spdlog::set_formatter(std::move(formatter));
}

}  // namespace kcache::core
