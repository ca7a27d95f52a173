#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <thread>

#include "client/cachectl/commands/commands.hpp"
#include "client/cachectl/daemons/admin_client.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/cachectl/output/users.hpp"
#include "common/base/clock.hpp"
#include "common/base/units.hpp"

namespace kcache::core {
namespace {

// The first moves the cursor to the top and clears the screen. Long lines are cut between the other two.
constexpr const char* clear_screen = "\x1b[H\x1b[J";
constexpr const char* stop_wrapping = "\x1b[?7l";
constexpr const char* start_wrapping = "\x1b[?7h";

struct Sample {
  TimePoint time;
  v1::StatusResponse status;
  v1::StatsResponse stats;
  v1::ActivityResponse activity;
};

struct UserActivity {
  v1::ActivityResponse::User open;
  double hits_per_second = 0;
  double misses_per_second = 0;
};

// Each sample has a connection of its own, so that the display outlasts a restart of the daemon.
Result<Sample> take_sample() {
  auto admin = AdminClient::connect();
  if (!admin) return admin.error();
  auto status = admin->status();
  if (!status) return status.error();
  auto activity = admin->call<v1::ActivityResponse>("Activity", scoped_request<v1::ActivityRequest>());
  if (!activity) return activity.error();
  auto stats = admin->call<v1::StatsResponse>("Stats", v1::StatsRequest());
  if (!stats) return stats.error();
  return Sample{std::chrono::steady_clock::now(), std::move(*status), std::move(*stats),
                std::move(*activity)};
}

std::map<uid_t, uint64_t> counter_by_user(const Sample& sample, std::string_view name) {
  std::map<uid_t, uint64_t> values;
  for (const auto& user : sample.stats.users()) {
    for (const auto& counter : user.counters()) {
      if (counter.name() == name) values[user.uid()] = counter.value();
    }
  }
  return values;
}

// Returns the users who have open requests, or have been served between the two samples.
std::map<uid_t, UserActivity> active_users(const Sample& before, const Sample& now) {
  std::map<uid_t, UserActivity> users;
  for (const auto& user : now.activity.users()) users[user.uid()].open = user;
  const double seconds = std::chrono::duration<double>(now.time - before.time).count();
  for (const auto& [name, rate] : {std::pair("hits", &UserActivity::hits_per_second),
                                   std::pair("misses", &UserActivity::misses_per_second)}) {
    std::map<uid_t, uint64_t> earlier = counter_by_user(before, name);
    for (const auto& [uid, count] : counter_by_user(now, name)) {
      if (count > earlier[uid]) users[uid].*rate = static_cast<double>(count - earlier[uid]) / seconds;
    }
  }
  return users;
}

Json requests_json(const google::protobuf::RepeatedPtrField<v1::ActivityResponse::Request>& requests) {
  Json list = Json::array();
  for (const auto& request : requests) {
    list.push_back({{"state", request.state()},
                    {"uid", request.uid()},
                    {"user", user_name(request.uid())},
                    {"pid", request.pid()},
                    {"tool", request.tool()},
                    {"name", request.name()},
                    {"age_milliseconds", request.age_milliseconds()}});
  }
  return list;
}

Json activity_json(const Sample& before, const Sample& now) {
  Json users = Json::array();
  for (const auto& [uid, user] : active_users(before, now)) {
    users.push_back({{"uid", uid},
                     {"name", user_name(uid)},
                     {"compiling", user.open.compiling()},
                     {"queued", user.open.queued()},
                     {"waiting", user.open.waiting()},
                     {"hits_per_second", user.hits_per_second},
                     {"misses_per_second", user.misses_per_second}});
  }
  return {{"workers", now.status.workers()},
          {"running", now.status.running()},
          {"queued", now.status.queued()},
          {"waiting", now.status.waiting()},
          {"users", users},
          {"requests", requests_json(now.activity.open())},
          {"hits", requests_json(now.activity.hits())}};
}

std::string rate_text(double rate) {
  char text[32];
  std::snprintf(text, sizeof text, "%.1f", rate);
  return text;
}

// Prints no more than `max_rows` rows of tables. The latest hits get at least a third of those that the users
// leave.
void print_activity(const Sample& before, const Sample& now, size_t max_rows) {
  using std::to_string;
  const v1::StatusResponse& status = now.status;
  print_line(to_string(status.running()) + " of " + to_string(status.workers()) + " workers compiling, " +
             to_string(status.queued()) + " queued, " + to_string(status.waiting()) + " waiting for those");
  Rows users{{"USER", "COMPILING", "QUEUED", "WAITING", "HITS/S", "MISSES/S"}};
  for (const auto& [uid, user] : active_users(before, now)) {
    if (users.size() > max_rows / 3) break;
    users.push_back({user_name(uid), to_string(user.open.compiling()), to_string(user.open.queued()),
                     to_string(user.open.waiting()), rate_text(user.hits_per_second),
                     rate_text(user.misses_per_second)});
  }
  Rows requests{{"STATE", "AGE", "USER", "PID", "TOOL", "NAME"}};
  const auto add_rows = [&](const auto& list, size_t up_to) {
    for (const auto& request : list) {
      if (requests.size() >= up_to) break;
      requests.push_back(
          {request.state(), format_duration(std::chrono::milliseconds(request.age_milliseconds())),
           user_name(request.uid()), to_string(request.pid()), request.tool(), request.name()});
    }
  };
  const size_t room = max_rows - users.size();
  add_rows(now.activity.open(), room - std::min(room / 3, static_cast<size_t>(now.activity.hits_size())));
  add_rows(now.activity.hits(), room);
  for (auto* table : {&users, &requests}) {
    print_line("");
    print_table(std::move(*table));
  }
}

void draw_screen(const Sample& before, const Result<Sample>& now) {
  // The first line, the two empty ones and the cursor's are not rows of tables.
  constexpr size_t other_lines = 4;
  constexpr size_t usual_lines = 24;
  winsize screen{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen);
  const size_t lines = screen.ws_row > 2 * other_lines ? screen.ws_row : usual_lines;
  std::printf("%s%s", clear_screen, stop_wrapping);
  if (now) {
    print_activity(before, *now, lines - other_lines);
  } else {
    print_line(now.error().message);
  }
  std::printf("%s", start_wrapping);
  std::fflush(stdout);
}

}  // namespace

int run_top(std::chrono::milliseconds interval, bool once, bool json) {
  auto before = take_sample();
  if (!before) return fail(before.error(), json);
  if (once || json || isatty(STDOUT_FILENO) == 0) {
    std::this_thread::sleep_for(interval);
    const auto now = take_sample();
    if (!now) return fail(now.error(), json);
    if (json) {
      print_json(activity_json(*before, *now));
    } else {
      print_activity(*before, *now, SIZE_MAX);
    }
    return exit_done;
  }
  // Each screen is written at once, so that Ctrl-C does not leave the terminal without wrapping.
  static char screen_buffer[256 * kibibyte];
  std::setvbuf(stdout, screen_buffer, _IOFBF, sizeof screen_buffer);
  draw_screen(*before, before);
  while (std::ferror(stdout) == 0) {
    std::this_thread::sleep_for(interval);
    auto now = take_sample();
    draw_screen(*before, now);
    if (now) before = std::move(now);
  }
  return exit_failed;
}

}  // namespace kcache::core
