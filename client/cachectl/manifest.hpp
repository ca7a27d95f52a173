#pragma once

#include "client/linking.hpp"
#include "client/run_report.hpp"

namespace kcache::core {

// A list of what to compile ahead. docs/warming.md describes the file.
struct Manifest {
  struct Item {
    // For messages.
    std::string title;
    Request request;
    std::vector<LinkPart> parts;
    // Where relative paths start.
    std::string directory;
    std::vector<std::string> archs;
    // It is cached for its log.
    bool fails = false;
  };

  std::vector<std::string> archs;
  std::vector<std::string> drivers;
  std::vector<Item> items;
};

// Reads the files that it names. Errors name `path` and the line.
Result<Manifest> parse_manifest(std::string_view text, const std::string& path);

std::string manifest_text(const std::vector<RecordedRequest>& requests);

}  // namespace kcache::core
