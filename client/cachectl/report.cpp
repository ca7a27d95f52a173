#include "client/cachectl/report.hpp"

#include <algorithm>
#include <cstdio>

#include "common/text.hpp"

namespace kcache::core {

void print_json(const Json& report) {
  std::puts(report.dump(2, ' ', true, Json::error_handler_t::replace).c_str());
}

void print_table(const std::vector<std::vector<std::string>>& rows) {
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
      if (column + 1 < row.size()) line.append(widths[column] - row[column].size() + 2, ' ');
    }
    print_line(line);
  }
}

void print_line(const std::string& text) {
  std::puts(printable(text).c_str());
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

}  // namespace kcache::core
