#pragma once

#include <nlohmann/json.hpp>

#include <chrono>
#include <string>
#include <vector>

#include "common/result.hpp"

// How cachectl speaks. Whatever came from a user stays inert text.
namespace kcache::core {

using Json = nlohmann::ordered_json;

inline constexpr int exit_done = 0;
inline constexpr int exit_failed = 1;
inline constexpr int exit_usage = 2;
inline constexpr int exit_unreachable = 3;

// In ASCII. A byte that is not UTF-8 becomes U+FFFD.
void print_json(const Json& report, FILE* stream = stdout);
std::string json_text(const Json& report);

// Aligned columns.
void print_table(std::vector<std::vector<std::string>> rows);

void print_line(const std::string& text);

// To standard error.
void print_note(const std::string& text);

// Prints the error, with --json also as the field "error" of `report`. Returns the exit status.
int fail(const Error& error, bool json, Json report = Json::object());

// A line on standard error that is redrawn as long work goes on, if that is a terminal.
class Progress {
 public:
  explicit Progress(std::string what) : what_(std::move(what)) {}
  Progress(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(const std::string& state);
  void show(uint64_t done, uint64_t all) { show(std::to_string(done) + " of " + std::to_string(all)); }
  void clear();

 private:
  std::string what_;
  std::chrono::steady_clock::time_point next_ =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
  bool is_shown_ = false;
};

// "1 entry", "2 entries".
std::string counted(uint64_t count, const std::string& one, const std::string& many);

}  // namespace kcache::core
