#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "common/architecture.hpp"
#include "common/compile_output.hpp"
#include "common/descriptor.hpp"
#include "common/invocation.hpp"
#include "common/record.hpp"

// What kcached and kcache-worker say to each other. Both come from one build, so this is not a
// released format.
namespace kcache::core {

// A warm parent and each worker find their one socket here.
inline constexpr int worker_socket = 3;
// And a worker its precompiled header, if it has one.
inline constexpr int worker_pch = 4;

// --- The warm parent: one packet each way for each command. ---

struct ParentReady {
  std::string version;
  // Empty if the toolkit was loaded.
  std::string error;
  CompilerInfo compiler;
};

template <typename Archive>
void fields(Archive& archive, ParentReady& ready) {
  archive(ready.version, ready.error, ready.compiler);
}

// With a socket attached, and perhaps a precompiled header: fork a worker on those, and answer with its
// process id or minus errno. Without: wait for this worker, and answer with its wait status. Until then
// the process id cannot be reused.
struct ParentCommand {
  uint64_t memory_limit = 0;
  int64_t worker = 0;
};

bool send_packet(int socket, std::string_view bytes, std::vector<int> attached = {});

// Empty at the end, on an error and on a timeout.
std::string receive_packet(int socket, std::vector<Descriptor>* attached = nullptr);

// --- A worker: a stream of frames. A frame is its header, then a record. ---

enum class FrameType : uint64_t {
  // To the worker: a WorkerInput, then one ServedFile for each `probe`.
  input,
  file,
  // From the worker, with a path. `absent` is not answered: the path lies below a directory that
  // the worker was told is absent.
  probe,
  absent,
  // From the worker, with text: what a link writes to standard error, and the table of NVRTC's --time.
  printed,
  phases,
  // From the worker, last: a CompileOutput, the reason as text, or nothing.
  output,
  declined,
  out_of_memory,
  // From the worker, last as well: nothing, as it has expanded __DATE__ or __TIME__ without being given the
  // real time; and the number of a system call that its filter does not allow.
  uses_time,
  denied_call,
};

struct FrameHeader {
  FrameType type = FrameType::input;
  uint64_t size = 0;
};

template <typename T>
std::string frame(FrameType type, const T& value) {
  const std::string record = encode_record(value);
  return std::string(bytes_of(FrameHeader{type, record.size()})) + record;
}

enum class PchUse { none, create, use };

struct WorkerInput {
  Invocation invocation;
  std::string source;
  std::vector<Header> headers;
  std::vector<std::string> name_expressions;
  std::vector<LinkInput> link_inputs = {};
  PchUse pch = PchUse::none;
  // For creating one, the most that it may take.
  uint64_t pch_bytes = 0;
  bool pch_has_files = false;
  bool wants_phases = false;
  // See TimeWatch.
  bool has_real_time = false;
};

template <typename Archive>
void fields(Archive& archive, WorkerInput& input) {
  archive(input.invocation, input.source, input.headers, input.name_expressions, input.link_inputs, input.pch,
          input.pch_bytes, input.pch_has_files, input.wants_phases, input.has_real_time);
}

struct ServedFile {
  FileKind kind = FileKind::absent;
  // Equal for the paths of one regular file.
  uint64_t identity = 0;
  int64_t mtime_seconds = 0;
  std::string content;
  // If not empty: every path that starts with this is absent too.
  std::string absent_directory;
};

template <typename Archive>
void fields(Archive& archive, ServedFile& file) {
  archive(file.kind, file.identity, file.mtime_seconds, file.content, file.absent_directory);
}

}  // namespace kcache::core
