#pragma once

#include <any>
#include <string>
#include <vector>

#include "common/base/result.hpp"
#include "common/base/text.hpp"
#include "common/files/probe.hpp"

namespace kcache::core {

class Tool;
struct CompileOutput;

// The numbers of these two are those in cache.proto.
enum class PathMode { automatic = 0, portable = 1, exact = 2 };
enum class Output { cubin = 1, ptx = 2, ltoir = 3, optixir = 4 };

// Reads "auto", "portable" or "exact".
inline Result<PathMode> parse_path_mode(std::string_view text) {
  if (text == "auto") return PathMode::automatic;
  if (text == "portable") return PathMode::portable;
  if (text == "exact") return PathMode::exact;
  return Error::invalid(in_quotes(text) + " is not a path mode. Use auto, portable or exact");
}

// As a request's `arch`, this leaves the architecture to the compiler.
inline constexpr std::string_view default_arch = "default";

// Describes one library of the toolkit that a request names.
struct ToolkitFile {
  const std::string& readable_path() const { return loaded_from.empty() ? path : loaded_from; }

  std::string path;
  Observation seen;
  // This is where the client reads the file, if that is not `path`. The daemon needs a library under the name
  // that the compiler asks for, and the loaded file may have another.
  std::string loaded_from = {};
};

// Describes one run of a tool that a caller wants: a compile or a link. cache.proto describes the fields.
// Tool::make_request() makes one.
struct Request {
  const Tool* tool = nullptr;
  // This is what the tool works on, such as a source with its headers. Only the tool knows its type.
  std::any input;
  // If this is set, the daemon is only asked to keep the request's toolkit.
  bool adds_toolkit = false;

  std::string name;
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
  bool trace_keeps_snapshots = false;
  std::string refresh;

  // The client makes `toolkit` from this: see OwnToolkit::find(). It is not sent.
  std::string toolkit_place;
  // These are the caller's options, if the client has rewritten `options`. They are not sent.
  std::vector<std::string> options_as_given;
  // If this is set, the client shows it a daemon's output. It returns true if it has changed the request,
  // which the client must then send again.
  bool (*revise)(Request& request, const CompileOutput& output) = nullptr;
};

}  // namespace kcache::core
