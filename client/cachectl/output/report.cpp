#include "client/cachectl/output/report.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace kcache::core {
namespace {

constexpr const char* erase_rest_of_line = "\x1b[K";
constexpr size_t column_gap = 2;

}  // namespace

std::string json_text(const Json& report) {
  return report.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

void print_json(const Json& report, FILE* stream) {
  std::fputs(json_text(report).c_str(), stream);
}

void print_table(Rows rows) {
  for (auto& row : rows) {
    for (std::string& cell : row) cell = printable(cell);
  }
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      line += row[column];
      if (column + 1 < row.size()) line.append(widths[column] - row[column].size() + column_gap, ' ');
    }
    print_line(line);
  }
}

void print_line(const std::string& text) {
  std::puts(printable(text).c_str());
}

int report_line(const Json& report, const std::string& line, bool json) {
  return report_table(report, {{line}}, json);
}

int report_table(const Json& report, Rows rows, bool json) {
  if (json) {
    print_json(report);
  } else {
    print_table(std::move(rows));
  }
  return exit_done;
}

void print_note(const std::string& text) {
  std::fprintf(stderr, "cachectl: %s\n", printable(text).c_str());
}

int fail(const Error& error, bool json, Json report) {
  print_note(error.message);
  report["error"] = {{"code", name_of(error.code)}, {"message", error.message}};
  if (json) print_json(report);
  return error.code == ErrorCode::unreachable ? exit_unreachable : exit_failed;
}

void Progress::show(const std::string& state) {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_redraw_ || isatty(STDERR_FILENO) == 0) return;
  next_redraw_ = now + redraw_period;
  is_shown_ = true;
  std::fprintf(stderr, "\r%s: %s%s", what_.c_str(), state.c_str(), erase_rest_of_line);
}

void Progress::clear() {
  if (!is_shown_) return;
  is_shown_ = false;
  std::fprintf(stderr, "\r%s", erase_rest_of_line);
}

std::string time_since(uint64_t unix_seconds) {
  const auto then = std::chrono::system_clock::time_point(std::chrono::seconds(unix_seconds));
  const auto age = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now() - then);
  return age.count() <= 0 ? "now" : format_duration(age) + " ago";
}

std::string counted(uint64_t count, const std::string& one, const std::string& many) {
  return std::to_string(count) + " " + (count == 1 ? one : many);
}

}  // namespace kcache::core
