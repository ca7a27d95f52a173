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

// A warm parent, a snapshot and a worker each find their socket at this descriptor.
inline constexpr int worker_socket = 3;
// A worker that will pause has a second socket here. It is for the snapshot that the worker then becomes.
inline constexpr int snapshot_socket = 4;

// --- The daemon and a warm parent or a snapshot exchange one packet each way for each command. ---

struct ParentReady {
  std::string version;
  // This is empty if the toolkit was loaded.
  std::string error;
  CompilerInfo compiler;

  void fields(auto& archive) { archive(version, error, compiler); }
};

// A snapshot sends this first, once it has looked at what the compiler has done so far.
enum class SnapshotFit : uint64_t {
  // No other compile can start from it.
  none,
  // The compiler has used the program's file name already.
  same_name,
  // It has used it only in symbols, where a name of the same length can take its place.
  same_length,
  any_name,
};

// The descriptors that are attached to a command decide what it means.
//
// If it has a socket, the parent forks a worker with that, and answers with the process id or with minus
// errno. If it has a second socket, the worker is one that will pause.
//
// If it has none, the parent waits for `worker` and answers with the wait status. Until then that process id
// cannot be reused.
struct ParentCommand {
  uint64_t memory_limit = 0;
  int64_t worker = 0;
  // This is 1 for a spare worker, which is forked before it is needed.
  uint64_t is_spare = 0;
};

// At most two descriptors may be attached. Any that are -1 are left out.
bool send_packet(int socket, std::string_view bytes, std::vector<int> attached = {});

// Returns an empty string if the peer has closed the socket, on an error and on a timeout.
std::string receive_packet(int socket, std::vector<Descriptor>* attached = nullptr);

// --- The daemon and a worker exchange a stream of frames. A frame is its header, then a record. ---

enum class FrameType : uint64_t {
  // The daemon sends a WorkerInput first, except to a worker that was forked from a snapshot.
  input,
  // The daemon answers each `probe` with a list of ServedFile. The wanted file is the last. The others are
  // offers: files that the compiler is likely to want later.
  files,

  // The worker sends the following, up to `denied_call`. This one has a path that the compiler wants.
  probe,
  // This has a path that the worker has answered itself: from an offer, or because it lies in a directory
  // that the worker was told is absent. It is not answered.
  passed,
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
  // This has the reason why the compile cannot be paused, or cannot go on from its snapshot.
  unfit,

  // A worker sends this at its pause. It has the id of the forked process that goes on with the compile, or
  // zero if the fork has failed and the worker itself goes on.
  paused,
  // The daemon sends a Piece as the first frame to a snapshot's worker, after an input that is in pieces, and
  // in answer to `paused`.
  piece,
};

struct FrameHeader {
  FrameType type = FrameType::input;
  uint64_t size = 0;
};

template <typename T>
std::string frame(FrameType type, const T& value) {
  return encode_record(value, std::string(bytes_of(FrameHeader{type, record_size(value)})));
}

inline std::string output_frame(const CompileOutput& output) {
  const std::string encoded = encode_output(output);
  return std::string(bytes_of(FrameHeader{FrameType::output, encoded.size()})) + encoded;
}

// Describes a stage of the compiler's work, for a request that is traced.
struct Phase {
  std::string name;
  uint32_t milliseconds = 0;

  void fields(auto& archive) { archive(name, milliseconds); }
};

inline constexpr size_t max_phases = 16;

struct WorkerInput {
  Invocation invocation;
  // This is from Tool::input_for_worker().
  std::string tool_input;
  std::vector<std::string> name_expressions;
  // If this is set, the fields above hold only placeholders for what the frames `piece` will bring.
  bool is_in_pieces = false;
  bool wants_phases = false;
  // Without this, a compile that needs the time ends with the frame `uses_time`.
  bool has_real_time = false;

  void fields(auto& archive) {
    archive(invocation, tool_input, name_expressions, is_in_pieces, wants_phases, has_real_time);
  }
};

// This is the next part of a request's text. A worker is sent nothing beyond its pause before it has paused,
// so a snapshot never holds the rest of anybody's source.
struct Piece {
  // This is the program's name without its folder.
  std::string file_name;
  std::string text;
  // This is the size of the request's whole text.
  uint64_t total_size = 0;
  // If this is set, the compiler pauses when it wants the byte after `text`. Otherwise this is the last
  // piece.
  bool pauses = false;
  // Only the last piece has these.
  std::vector<std::string> name_expressions;

  void fields(auto& archive) { archive(file_name, text, total_size, pauses, name_expressions); }
};

// After this many probes, a worker reports an absent directory once in place of all the paths in it. With
// hundreds of include folders, the list would otherwise take longer to check than the source takes to
// compile.
inline constexpr size_t max_exact_probes = 4096;

struct ServedFile {
  std::string path;
  FileKind kind = FileKind::absent;
  // This is equal for all paths of one regular file.
  uint64_t identity = 0;
  int64_t mtime_seconds = 0;
  std::string content;
  // If this is not empty, every path that starts with it is absent too.
  std::string absent_directory;

  void fields(auto& archive) { archive(path, kind, identity, mtime_seconds, content, absent_directory); }
};

}  // namespace kcache::core
