#pragma once

#include <nlohmann/json.hpp>

#include <chrono>
#include <string>
#include <vector>

#include "common/base/result.hpp"

// These functions print cachectl's output. They escape control characters, so that text from a user cannot
// control the terminal.
namespace kcache::core {

using Json = nlohmann::ordered_json;
using Rows = std::vector<std::vector<std::string>>;

inline constexpr int exit_done = 0;
inline constexpr int exit_failed = 1;
inline constexpr int exit_usage = 2;
inline constexpr int exit_unreachable = 3;
inline constexpr int exit_not_warm = 4;

// Both write the JSON in ASCII. A byte that is not valid UTF-8 becomes U+FFFD.
void print_json(const Json& report, FILE* stream = stdout);
std::string json_text(const Json& report);

// Prints the rows to standard output, with their columns aligned.
void print_table(Rows rows);

void print_line(const std::string& text);

// These two print a command's report as JSON, or else as a line or a table. They return `exit_done`.
int report_line(const Json& report, const std::string& line, bool json);
int report_table(const Json& report, Rows rows, bool json);

// Prints one line to standard error, after "cachectl: ".
void print_note(const std::string& text);

// Prints the error as a note. If `json` is set, it also prints `report` with the error in the field "error".
// Returns the exit status.
int fail(const Error& error, bool json, Json report = Json::object());

// Shows the progress of long work as one line on standard error, which it redraws. It prints nothing unless
// standard error is a terminal.
class Progress {
 public:
  explicit Progress(std::string what) : what_(std::move(what)) {}
  Progress(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(const std::string& state);
  void show(uint64_t done, uint64_t all) { show(std::to_string(done) + " of " + std::to_string(all)); }
  void clear();

 private:
  // Work that ends within the first delay shows no progress at all.
  static constexpr std::chrono::milliseconds first_delay{300};
  static constexpr std::chrono::milliseconds redraw_period{100};

  std::string what_;
  std::chrono::steady_clock::time_point next_redraw_ = std::chrono::steady_clock::now() + first_delay;
  bool is_shown_ = false;
};

// Returns a text such as "5m ago", or "now".
std::string time_since(uint64_t unix_seconds);

// Returns the count with its noun, as in "1 entry" or "2 entries".
std::string counted(uint64_t count, const std::string& one, const std::string& many);

}  // namespace kcache::core
