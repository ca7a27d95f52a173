#include "client/compilers/watching/preprocessing.hpp"

#include <algorithm>

#include "client/process/program_output.hpp"

namespace kcache::core {
namespace {

bool is_worth_preprocessing(const PreparedCommand& prepared, const RunRecord& record) {
  const Command& command = prepared.command;
  // __FILE__ is spelt as the command spells its folders, so it has no hidden name if they are all relative.
  const auto names_hidden_folder = [&](const Word& word) {
    using enum Word::Kind;
    return (word.kind == source || word.kind == folder || word.kind == file) &&
           !prepared.folders.mentioned_in(word.value).empty();
  };
  const auto is_special = [](const auto& file) { return file.second.first.kind == FileKind::special; };
  return prepared.is_host_compiler() && prepared.paths == PathMode::automatic &&
         std::ranges::any_of(command.words, names_hidden_folder) &&
         !command.values_of(Word::Kind::source).empty() && !record.renames_folders() &&
         !record.uses_precompiled_header() && std::ranges::none_of(record.paths(), is_special);
}

}  // namespace

std::optional<std::string> preprocess_again(const PreparedCommand& prepared, const RunRecord& record) {
  if (!is_worth_preprocessing(prepared, record)) return std::nullopt;
  std::vector<std::string> command = preprocessing_arguments(prepared.command);
  command.insert(command.begin(), prepared.started_as);
  // GCC would otherwise put line markers into the expansion of assert().
  if (prepared.tool == "gcc") command.emplace_back("-ftrack-macro-expansion=0");
  auto text = output_of(command);
  if (!text) return std::nullopt;
  return std::move(*text);
}

}  // namespace kcache::core
