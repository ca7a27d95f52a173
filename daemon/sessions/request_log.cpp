#include "daemon/sessions/request_log.hpp"

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

constexpr std::chrono::seconds log_period(10);
constexpr uint64_t max_lines_per_user = 10;
constexpr uint64_t max_lines = 100;
constexpr uint64_t max_unwritten_lines = 10'000;

// The result has no control character, and no quotation mark between its own two. Each backslash in it starts
// an escape. So a user's text can neither start a line nor pass for another field.
std::string log_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text.substr(0, kibibyte)) {
    if (letter == '"' || letter == '\\') {
      escaped += "\\x" + to_hex({&letter, 1});
    } else {
      escaped += letter;
    }
  }
  return '"' + printable(escaped) + '"';
}

std::string cause_text(const Error& error) {
  return fmt::format("cause={} reason={}", name_of(error.code), log_text(error.message));
}

}  // namespace

void RequestLog::note(const RequestLabel& request, const Result<Answer>& answer, Duration took) {
  if (!settings_.log_requests && (answer || !has_room(request.uid))) return;
  const std::string details =
      fmt::format("uid={} pid={} tool={} name={} ms={:.3f}", request.uid, request.pid, log_text(request.tool),
                  log_text(request.name), std::chrono::duration<double, std::milli>(took).count());
  if (answer && answer->key == Digest())
    return write(false, fmt::format("{} {}", answer->labels.empty() ? "missed" : "listed", details));
  if (answer)
    return write(false, fmt::format("{} {} key={}", name_of(answer->served), details, answer->key.hex()));
  const char* outcome = is_decline(answer.error().code) ? "declined" : "failed";
  write(true, fmt::format("{} {} {}", outcome, details, cause_text(answer.error())));
}

void RequestLog::note_closed(const Peer& peer, const Error& error) {
  if (settings_.log_requests || has_room(peer.uid))
    write(true, fmt::format("disconnected uid={} pid={} {}", peer.uid, peer.pid, cause_text(error)));
}

bool RequestLog::has_room(uid_t user) {
  if (written_ == max_lines || written_by_user_[user] == max_lines_per_user) {
    ++left_out_;
    return false;
  }
  ++written_;
  ++written_by_user_[user];
  return true;
}

void RequestLog::write(bool is_warning, std::string line) {
  if (unwritten_ >= max_unwritten_lines) {
    ++left_out_;
    return;
  }
  ++unwritten_;
  writer_.post([this, is_warning, line = std::move(line)] {
    spdlog::log(is_warning ? spdlog::level::warn : spdlog::level::info, "{}", line);
    --unwritten_;
  });
}

void RequestLog::tick(TimePoint now) {
  if (now < period_end_) return;
  period_end_ = now + log_period;
  end_period();
}

void RequestLog::end_period() {
  if (left_out_ > 0)
    writer_.post([count = left_out_] {
      spdlog::warn("{} more requests were not logged, as they came too fast", count);
    });
  written_by_user_.clear();
  written_ = 0;
  left_out_ = 0;
}

}  // namespace kcache::core
