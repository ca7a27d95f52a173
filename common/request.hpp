#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/digest.hpp"
#include "common/probe.hpp"
#include "common/result.hpp"

namespace kcache::core {

// The numbers of these two are those in cache.proto.
enum class PathMode { automatic = 0, portable = 1, exact = 2 };
enum class Output { cubin = 1, ptx = 2, ltoir = 3, optixir = 4 };

// "auto", "portable" or "exact".
Result<PathMode> parse_path_mode(std::string_view text);

// Source text. In the daemon it may be known by its digest alone.
struct Content {
  static Content of(std::string text);

  bool present() const { return text.size() == size; }
  // Sending it costs less than being asked for it on a miss, so a client never hashes it.
  bool is_small() const { return present() && size <= 2048; }
  Digest digest() const { return known_digest ? *known_digest : content_digest(text); }

  std::string text;
  std::optional<Digest> known_digest;
  uint64_t size = 0;
};

struct Header {
  std::string name;
  std::string text;
};

template <typename Archive>
void fields(Archive& archive, Header& header) {
  archive(header.name, header.text);
}

// In-memory headers, hashed once. In the daemon they may be known by their digest alone.
struct HeaderSet {
  static std::shared_ptr<const HeaderSet> of(std::vector<Header> headers);
  bool present() const { return size == 0 || !headers.empty(); }

  std::vector<Header> headers;
  Digest digest;
  uint64_t size = 0;
  // NVRTC takes C strings and would silently stop at a NUL.
  bool has_nul = false;
};

struct ToolkitFile {
  std::string path;
  Observation seen;
};

// One compile. cache.proto describes the fields.
struct Request {
  // The source with its in-memory headers, whether they are present or not.
  uint64_t content_size() const;
  bool contents_present() const;

  std::string name;
  Content source;
  std::vector<std::shared_ptr<const HeaderSet>> header_sets;
  std::vector<std::string> options;
  std::vector<std::string> name_expressions;
  std::string arch;
  std::string driver;
  PathMode paths = PathMode::automatic;
  std::string working_directory;
  std::string pwd;
  std::vector<ToolkitFile> toolkit;
  std::vector<Output> outputs;
};

// Refuses what no compiler could be given. Whether the architecture exists is the toolkit's to say.
Result<> validate(const Request& request);

}  // namespace kcache::core
