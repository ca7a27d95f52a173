#include "client/transport/answers.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/files/file_observer.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {

std::string answer_probes(uint64_t id, const ProbesQuestion& question) {
  FileObserver observer(question.max_file_bytes);
  std::vector<Observation> report;
  for (const std::string_view path : question.paths)
    report.push_back(observer.observe(path, question.want_digests));
  return encode_report(id, report);
}

std::string answer_fetch(uint64_t id, const FetchQuestion& question) {
  FileAnswers files;
  if (!question.path.empty()) files.wanted = FileObserver(question.max_file_bytes).read(question.path);
  // The protocol limits the total size of the guessed files. No file may take more than half of that limit,
  // and no further file is read once a quarter of it is used.
  FileObserver observer(std::min(question.max_file_bytes, max_guessed_bytes / 2));
  uint64_t bytes = 0;
  for (const std::string_view path : question.guesses) {
    FileAnswer file = observer.read(path);
    bytes += file.content.size();
    if (bytes > max_guessed_bytes) break;
    files.guessed.push_back(std::move(file));
    if (bytes > max_guessed_bytes / 4) break;
  }
  return encode_files(id, files);
}

std::string answer_toolkit(uint64_t id, const ToolkitQuestion& question, const Request& request) {
  // An empty piece tells the daemon that the bytes cannot be read.
  if (question.file >= request.toolkit.size()) return encode_toolkit_piece(id, "");
  std::string piece(std::min<uint64_t>(question.size, max_chunk_bytes), '\0');
  const Descriptor file(
      open(request.toolkit[question.file].readable_path().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) return encode_toolkit_piece(id, "");
  if (lseek(file.get(), static_cast<off_t>(question.offset), SEEK_SET) < 0)
    return encode_toolkit_piece(id, "");
  if (!read_exactly(file.get(), piece.data(), piece.size())) return encode_toolkit_piece(id, "");
  return encode_toolkit_piece(id, piece);
}

void ToolkitDigests::fill_in(Request& request) {
  for (ToolkitFile& file : request.toolkit) {
    if (has_digest(file.seen.kind)) continue;
    const auto [known, is_new] = seen_.try_emplace(file.readable_path());
    if (is_new) known->second = FileObserver().observe(file.readable_path(), true);
    // Another file may have replaced the one that the process loaded from this path.
    if (has_digest(known->second.kind) && known->second.signature == file.seen.signature)
      file.seen = known->second;
  }
}

}  // namespace kcache::core
