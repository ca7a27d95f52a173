#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/record.hpp"
#include "common/binary/architecture.hpp"
#include "common/os/descriptor.hpp"
#include "common/request/compile_output.hpp"
#include "common/request/invocation.hpp"

// These are the messages between kcached and kcache-worker. Both come from one build, so this is not a
// released format.
namespace kcache::core {

// A warm parent and each worker find their one socket at this descriptor.
inline constexpr int worker_socket = 3;
// A worker finds its precompiled header at this descriptor, if it has one.
inline constexpr int worker_pch = 4;

// --- The daemon and a warm parent exchange one packet each way for each command. ---

struct ParentReady {
  std::string version;
  // This is empty if the toolkit was loaded.
  std::string error;
  CompilerInfo compiler;
};

template <typename Archive>
void fields(Archive& archive, ParentReady& ready) {
  archive(ready.version, ready.error, ready.compiler);
}

// The descriptors that are attached to a command decide what it means.
//
// If it has a socket, and perhaps a precompiled header, the parent forks a worker with those. It answers with
// the process id, or with minus errno.
//
// If it has none, the parent waits for `worker` and answers with the wait status. Until then that process id
// cannot be reused.
struct ParentCommand {
  uint64_t memory_limit = 0;
  int64_t worker = 0;
};

// At most two descriptors may be attached. Any that are -1 are left out.
bool send_packet(int socket, std::string_view bytes, std::vector<int> attached = {});

// Returns an empty string if the peer has closed the socket, on an error and on a timeout.
std::string receive_packet(int socket, std::vector<Descriptor>* attached = nullptr);

// --- The daemon and a worker exchange a stream of frames. A frame is its header, then a record. ---

enum class FrameType : uint64_t {
  // The daemon sends a WorkerInput first.
  input,
  // The daemon answers each `probe` with a ServedFile.
  file,

  // The worker sends all of the following. This one has a path that the compiler wants.
  probe,
  // This has a path below a directory that the worker was told is absent. It is not answered.
  absent,
  // This has text that the tool has written to standard error.
  printed,
  // This has a list of Phase.
  phases,

  // Each of the following is a worker's last frame. This one has the result of encode_output().
  output,
  // This has the reason as text.
  declined,
  // This is empty.
  out_of_memory,
  // This is empty. The compiler has expanded __DATE__ or __TIME__ without being given the real time.
  uses_time,
  // This has the number of a system call that the worker's filter does not allow.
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

inline std::string output_frame(const CompileOutput& output) {
  const std::string encoded = encode_output(output);
  return std::string(bytes_of(FrameHeader{FrameType::output, encoded.size()})) + encoded;
}

// Describes a stage of the compiler's work, for a request that is traced.
struct Phase {
  std::string name;
  uint32_t milliseconds = 0;
};

template <typename Archive>
void fields(Archive& archive, Phase& phase) {
  archive(phase.name, phase.milliseconds);
}

inline constexpr size_t max_phases = 16;

enum class PchUse { none, create, use };

struct WorkerInput {
  Invocation invocation;
  // This is from Tool::input_for_worker().
  std::string tool_input;
  std::vector<std::string> name_expressions;
  PchUse pch = PchUse::none;
  // This is the size of the precompiled header, or its largest allowed size if it is being created.
  uint64_t pch_bytes = 0;
  bool pch_has_files = false;
  bool wants_phases = false;
  // Without this, a compile that needs the time ends with the frame `uses_time`.
  bool has_real_time = false;
};

template <typename Archive>
void fields(Archive& archive, WorkerInput& input) {
  archive(input.invocation, input.tool_input, input.name_expressions, input.pch, input.pch_bytes,
          input.pch_has_files, input.wants_phases, input.has_real_time);
}

struct ServedFile {
  FileKind kind = FileKind::absent;
  // This is equal for all paths of one regular file.
  uint64_t identity = 0;
  int64_t mtime_seconds = 0;
  std::string content;
  // If this is not empty, every path that starts with it is absent too.
  std::string absent_directory;
};

template <typename Archive>
void fields(Archive& archive, ServedFile& file) {
  archive(file.kind, file.identity, file.mtime_seconds, file.content, file.absent_directory);
}

}  // namespace kcache::core
