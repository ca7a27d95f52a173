#pragma once

#include "client/recording/run_recording.hpp"
#include "common/tools/nvjitlink/linking.hpp"

namespace kcache::core {

// A manifest lists what to compile ahead of a job. docs/warming.md describes the file.
struct Manifest {
  struct Item {
    // Messages name the item by this text, which has the manifest's path and the line.
    std::string title;
    Request request;
    std::vector<LinkPart> parts;
    // Relative paths start from this folder.
    std::string directory;
    std::vector<std::string> archs;
    // If this is set, the item is expected not to compile, and is cached for its log.
    bool fails = false;
  };

  std::vector<std::string> archs;
  std::vector<std::string> drivers;
  std::vector<Item> items;
};

// Parses a manifest and reads the files that it names. An error names `path` and the line.
Result<Manifest> parse_manifest(std::string_view text, const std::string& path);

std::string manifest_text(const std::vector<RecordedRequest>& requests);

}  // namespace kcache::core
