#include "client/answers.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/descriptor.hpp"
#include "common/file_observer.hpp"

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
  std::string piece(std::min<uint64_t>(question.size, max_chunk_bytes), '\0');
  const Descriptor file(
      question.file < request.toolkit.size()
          ? open(request.toolkit[question.file].readable_path().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)
          : -1);
  const bool whole = file && lseek(file.get(), static_cast<off_t>(question.offset), SEEK_SET) >= 0 &&
                     read_exactly(file.get(), piece.data(), piece.size());
  return encode_toolkit_piece(id, whole ? piece : "");
}

void ToolkitDigests::fill_in(Request& request) {
  for (ToolkitFile& file : request.toolkit) {
    if (has_digest(file.seen.kind)) continue;
    const auto [known, is_new] = seen_.try_emplace(file.readable_path());
    if (is_new) known->second = FileObserver().observe(file.readable_path(), true);
    // The path may have been given another file since the process loaded this one.
    if (has_digest(known->second.kind) && known->second.signature == file.seen.signature)
      file.seen = known->second;
  }
}

}  // namespace kcache::core
