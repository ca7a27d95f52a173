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

  // Runs the program under "cachectl run", and returns the summary. `finished` gets what the program itself
  // did.
  static Json summarize(const Launch& program, Finished& finished, const Strings& flags = {}) {
    finished = run(under_cache(program, flags + Strings{"--summary", "--json"}));
    const size_t start = finished.err.rfind("\n{") + 1;
    Json summary = Json::parse(finished.err.substr(start));
    finished.err.resize(start);
    return summary;
  }

  static std::string counts(const Json& summary) {
    return summary["hits"].dump() + " hit, " + summary["misses"].dump() + " missed, " +
           summary["bypassed"].dump() + " bypassed";
  }

  // The top of the wheels of nvcc, ptxas and libNVVM.
  static std::string nvcc_toolkit() { return fetched("nvcc") + "/nvidia/cu13"; }
};

}  // namespace kcache::testing
