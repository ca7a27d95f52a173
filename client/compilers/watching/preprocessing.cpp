#include "client/compilers/watching/preprocessing.hpp"

#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <ctime>

#include "common/files/file_observer.hpp"
#include "common/os/spawn.hpp"

namespace kcache::core {
namespace {

// The preprocessor does not see into a precompiled header, and must take nothing from a pipe.
bool is_plain_header(const std::string& path) {
  const auto kind_at = [](const std::string& file) { return FileObserver(0).observe(file, false).kind; };
  return kind_at(path) != FileKind::special && kind_at(path + ".gch") == FileKind::absent &&
         kind_at(path + ".pch") == FileKind::absent;
}

bool is_worth_preprocessing(const PreparedCommand& prepared) {
  const Command& command = prepared.command;
  // __FILE__ is spelt as the command spells its folders, so it has no hidden name if they are all relative.
  const auto names_hidden_folder = [&](const Word& word) {
    using enum Word::Kind;
    return (word.kind == source || word.kind == folder || word.kind == file) &&
           !prepared.folders.mentioned_in(word.value).empty();
  };
  return prepared.is_host_compiler() && prepared.paths == PathMode::automatic &&
         std::ranges::any_of(command.words, names_hidden_folder) &&
         !command.values_of(Word::Kind::source).empty() &&
         std::ranges::all_of(command.values_of(Word::Kind::file), is_plain_header);
}

}  // namespace

Preprocessing::Preprocessing(const PreparedCommand& prepared) {
  if (!is_worth_preprocessing(prepared)) return;
  std::vector<std::string> command = preprocessing_arguments(prepared.command);
  command.insert(command.begin(), prepared.started_as);
  // GCC would otherwise put line markers into the expansion of assert().
  if (prepared.tool == "gcc") command.emplace_back("-ftrack-macro-expansion=0");
  // Files get their times from this clock.
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  started_ns_ = (std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec)).count();
  output_ = Descriptor(memfd_create("kcache-preprocessed", MFD_CLOEXEC));
  if (!output_) return;
  const auto child = spawn(command, {.descriptors = {{STDOUT_FILENO, output_.get()}}, .is_apart = true});
  if (child) child_ = *child;
}

Preprocessing::~Preprocessing() {
  if (child_ > 0 && kill(-child_, SIGKILL) == 0) waitpid(child_, nullptr, 0);
}

std::optional<Preprocessing::Text> Preprocessing::finish() {
  const pid_t child = std::exchange(child_, 0);
  int status = 0;
  if (child <= 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) != child || status != 0)
    return std::nullopt;
  Text text{"", started_ns_};
  if (lseek(output_.get(), 0, SEEK_SET) != 0 || !read_to_end(output_.get(), text.source)) return std::nullopt;
  return text;
}

}  // namespace kcache::core
