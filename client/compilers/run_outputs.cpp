#include "client/compilers/run_outputs.hpp"

#include <fcntl.h>
#include <sys/random.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "common/base/record.hpp"
#include "common/base/text.hpp"
#include "common/request/file_set.hpp"

namespace kcache::core {
namespace {

// Writes a draft beside the file, and renames it. Signals wait meanwhile, so that none leaves the draft
// behind.
Result<> replace_file(const std::string& path, std::string_view content, mode_t mode) {
  uint64_t random = 0;
  if (getrandom(&random, sizeof random, 0) < 0) return system_failure("cannot write " + path, errno);
  const std::string draft =
      std::filesystem::path(path).replace_filename(".kcache-" + to_hex(bytes_of(random)));
  sigset_t all;
  sigset_t usual;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &usual);
  Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  Result<> written;
  if (!file || !write_all(file.get(), content) || close(file.release()) != 0 ||
      rename(draft.c_str(), path.c_str()) != 0) {
    written = system_failure("cannot write " + path, errno);
    unlink(draft.c_str());
  }
  sigprocmask(SIG_SETMASK, &usual, nullptr);
  return written;
}

// A file that was there before must not be taken for the run's own.
Result<std::string> read_written(const std::string& path, const RunRecord& record) {
  const auto use = record.paths().find(path);
  if (use != record.paths().end() && use->second.is_written) return read_file(path);
  return not_cacheable("the compiler has not written " + in_quotes(path));
}

}  // namespace

Result<RunOutputs> RunOutputs::collect(const PreparedCommand& prepared, const FinishedRun& run) {
  const Command& command = prepared.command;
  auto output = read_written(command.output, run.record);
  if (!output) return output.error();
  auto dependencies =
      command.dependency_file.empty() ? std::string() : read_written(command.dependency_file, run.record);
  if (!dependencies) return dependencies.error();
  RunOutputs outputs{std::move(*output), std::move(*dependencies), run.printed};

  std::vector<std::string*> texts{&outputs.dependencies};
  for (Printed& printed : outputs.printed) texts.push_back(&printed.text);
  for (std::string* text : texts) {
    if (contains(*text, HiddenFolders::stand_in_start))
      return not_cacheable("the compiler's messages have a name that kcache uses itself");
    *text = prepared.folders.hide(*text);
  }
  return outputs;
}

std::string RunOutputs::encode() const {
  FileSetWriter writer;
  // The names are plain and differ, so none is refused.
  static_cast<void>(writer.add("output", output));
  static_cast<void>(writer.add("dependencies", dependencies));
  static_cast<void>(writer.add("messages", encode_record(printed)));
  return writer.take();
}

Result<> deliver_outputs(std::string_view encoded, const PreparedCommand& prepared) {
  const auto files = read_file_set(encoded);
  if (!files) return files.error();
  const auto printed =
      files->size() == 3 ? decode_record<std::vector<Printed>>(files->back().content) : std::nullopt;
  if (!printed) return Error{ErrorCode::damaged, "the stored result is not one of " + prepared.tool};
  const std::string_view output = (*files)[0].content;
  const std::string_view dependencies = (*files)[1].content;

  const Command& command = prepared.command;
  // The output comes last, so that no build system sees it beside the dependencies of an earlier one.
  if (!command.dependency_file.empty()) {
    if (auto written = replace_file(command.dependency_file, prepared.folders.restore(dependencies), 0666);
        !written)
      return written;
  }
  if (auto written = replace_file(command.output, output, command.output_is_executable ? 0777 : 0666);
      !written)
    return written;
  for (const auto& [descriptor, text] : *printed)
    write_all(descriptor == STDOUT_FILENO ? STDOUT_FILENO : STDERR_FILENO, prepared.folders.restore(text));
  return {};
}

}  // namespace kcache::core
