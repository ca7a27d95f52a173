#pragma once

#include <nlohmann/json.hpp>

#include "tests/support/fixtures.hpp"

namespace kcache::testing {

using Json = nlohmann::json;

// What a command prints with --json. Throws unless it exits with `status`.
inline Json json_report(Launch launch, int status = 0) {
  launch.command.insert(launch.command.begin() + 1, "--json");
  const Finished finished = run(launch);
  if (finished.status != status) {
    throw std::runtime_error("exit status " + std::to_string(finished.status) + ": " + finished.err);
  }
  return Json::parse(finished.out);
}

class ReportTest : public DaemonTest {
 protected:
  Json report(const Strings& arguments, int status = 0) const {
    return json_report(cachectl_launch(arguments), status);
  }
};

}  // namespace kcache::testing
