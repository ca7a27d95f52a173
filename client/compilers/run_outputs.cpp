#include "client/compilers/run_outputs.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "client/compilers/commands/flags.hpp"
#include "client/process/supervisor.hpp"
#include "common/base/text.hpp"
#include "common/files/file_observer.hpp"
#include "common/request/file_set.hpp"

namespace kcache::core {
namespace {

// Signals wait meanwhile, so that none leaves half a file behind.
Result<> write_output(const std::string& path, std::string_view content, bool is_executable) {
  const SignalMaskKept kept;
  SignalMaskKept::block_all();
  if (auto written = write_file(path, content); !written || !is_executable) return written;
  const mode_t mask = umask(0);
  umask(mask);
  struct stat status {};
  if (stat(path.c_str(), &status) == 0) chmod(path.c_str(), (status.st_mode & 0777) | (0111 & ~mask));
  return {};
}

// NVIDIA's programs write into the file that is there. GNU's assembler and linker remove it first, unless it
// is empty, and LLVM's always replace it. The caller can tell, through an open handle or a hard link.
bool is_removed_first(const Command& command, bool is_always_replaced) {
  return is_always_replaced || (command.output_is_for_host && signature_of(command.output).size != 0);
}

}  // namespace

Result<RunOutputs> RunOutputs::collect(const PreparedCommand& prepared, const FinishedRun& run) {
  const Command& command = prepared.command;
  auto output = run.output.content();
  if (!output) return output.error();
  auto dependencies = command.dependency_file.empty() ? std::string() : run.dependencies.content();
  if (!dependencies) return dependencies.error();
  RunOutputs outputs{std::move(*output), std::move(*dependencies), run.printed,
                     run.output.is_always_replaced()};

  std::vector<std::string*> texts{&outputs.dependencies};
  for (Printed& printed : outputs.printed) texts.push_back(&printed.text);
  for (std::string* text : texts) {
    if (contains(*text, HiddenFolders::stand_in_start) || has_nul(*text))
      return not_cacheable("the compiler's messages have a NUL, or a name that kcache uses itself");
    *text = prepared.folders.hide(*text);
  }
  return outputs;
}

std::string RunOutputs::encode() const {
  // Each message is the digit of its descriptor, its text and a NUL. A length would vary with the times that
  // ptxas prints, and a refresh would report that.
  std::string messages;
  for (const auto& [descriptor, text] : printed) messages += std::to_string(descriptor) + text + '\0';
  FileSetWriter writer;
  // The names are plain and differ, so none is refused.
  static_cast<void>(writer.add("output", output));
  static_cast<void>(writer.add("dependencies", dependencies));
  static_cast<void>(writer.add("messages", messages));
  static_cast<void>(writer.add("replaces", is_always_replaced ? "1" : ""));
  return writer.take();
}

Result<> deliver_outputs(std::string_view encoded, const PreparedCommand& prepared) {
  const auto files = read_file_set(encoded);
  if (!files) return files.error();
  if (files->size() != 4)
    return Error{ErrorCode::damaged, "the stored result is not one of " + prepared.tool};
  const std::string_view output = (*files)[0].content;
  const std::string_view dependencies = (*files)[1].content;
  const bool is_always_replaced = !(*files)[3].content.empty();

  const Command& command = prepared.command;
  // The output comes last, so that no build system sees it beside the dependencies of an earlier one.
  if (!command.dependency_file.empty()) {
    if (auto written = write_output(command.dependency_file, prepared.folders.restore(dependencies), false);
        !written)
      return written;
  }
  if (is_removed_first(command, is_always_replaced)) unlink(command.output.c_str());
  if (auto written = write_output(command.output, output, command.output_is_executable); !written)
    return written;
  for (const std::string& message : pieces_of((*files)[2].content, {"\0", 1}))
    write_all(message[0] == '1' ? STDOUT_FILENO : STDERR_FILENO, prepared.folders.restore(message.substr(1)));
  return {};
}

}  // namespace kcache::core
