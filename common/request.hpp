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
#include "common/toolkit_files.hpp"

namespace kcache::core {

// The numbers of these two are those in cache.proto.
enum class PathMode { automatic = 0, portable = 1, exact = 2 };
enum class Output { cubin = 1, ptx = 2, ltoir = 3, optixir = 4 };

enum class Operation { compile, link, add_nvrtc, add_nvjitlink };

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

// The numbers are nvJitLink's.
enum class InputType : uint32_t {
  cubin = 1,
  ptx = 2,
  ltoir = 3,
  fatbin = 4,
  object = 5,
  library = 6,
  any = 10
};

struct LinkInput {
  InputType type = InputType::any;
  std::string name;
  Content content;
  // nvJitLink's logs tell an empty name from none.
  bool name_is_empty = false;

  // As nvJitLinkAddData() takes it.
  const char* c_name() const { return name.empty() && !name_is_empty ? nullptr : name.c_str(); }
};

template <typename Archive>
void fields(Archive& archive, LinkInput& input) {
  archive(input.type, input.name, input.content.text, input.content.size, input.name_is_empty);
}

// As `arch`: leave it to the compiler.
inline constexpr std::string_view default_arch = "default";

// One compile or link. cache.proto describes the fields.
struct Request {
  // The source with its in-memory headers, or a link's inputs, whether they are present or not.
  uint64_t content_size() const;
  bool contents_present() const;
  bool is_link() const { return operation == Operation::link; }
  bool adds_toolkit() const {
    return operation == Operation::add_nvrtc || operation == Operation::add_nvjitlink;
  }
  Tool tool() const {
    return is_link() || operation == Operation::add_nvjitlink ? Tool::nvjitlink : Tool::nvrtc;
  }

  Operation operation = Operation::compile;
  std::vector<LinkInput> inputs;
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
  bool ptx_if_newer = false;
  bool trace = false;
  bool offers_toolkit = false;
  bool name_is_temporary = false;
  bool is_check = false;
  // The client makes `toolkit` from this: see OwnToolkit::find().
  std::string toolkit_place;
  // What the caller gave, if the client has rewritten `options`. It is not sent.
  std::vector<std::string> options_as_given;
};

// Refuses what no compiler could be given. Whether the architecture exists is the toolkit's to say.
Result<> validate(const Request& request);

}  // namespace kcache::core
