#include "common/tools/nvrtc/memory/piecewise_program.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/tools/daemon_link.hpp"
#include "common/tools/nvrtc/input/source_rules.hpp"

namespace kcache::core {

PiecewiseProgram::PiecewiseProgram(const std::string& name, std::string_view source)
    : source_placeholder_(source), name_(name.substr(0, name.rfind('/') + 1)) {}

void PiecewiseProgram::notice(std::string_view path) {
  if (state_ == State::starting && path.ends_with(builtin_header_name)) attach();
}

void PiecewiseProgram::attach() {
  const CompilerHeap heap;
  const std::vector<FoundReference> candidates = heap.references(placeholder_tag.size());
  if (!source_.attach(candidates, source_placeholder_))
    report_unfit("NVRTC's copy of the source was not found");
  if (!name_.attach(heap, candidates)) report_unfit("NVRTC's table of files was not found");

  const std::string first_pragma = "#pragma nv_mangled_name " + expression_placeholder(0);
  constexpr size_t max_bytes_before = 256;
  for (const FoundReference& reference : candidates) {
    if (contains(reference.text().substr(0, max_bytes_before), first_pragma) &&
        reference.text().ends_with('\n') && reference.is_c_string())
      pragma_references_.push_back(reference);
  }
  switch_to(first_);
}

void PiecewiseProgram::take(Piece piece) {
  switch (state_) {
    case State::starting: std::swap(first_, piece); break;
    case State::snapshot: switch_to(piece); break;
    case State::reading:
      source_.complete(piece.text);
      set_expressions(std::move(piece.name_expressions));
      break;
  }
}

void PiecewiseProgram::switch_to(Piece& piece) {
  state_ = State::reading;
  if (!source_.move(piece.text, piece.total_size, piece.pauses))
    report_unfit("the source could not be replaced");
  name_.rename(piece.file_name);
  // A snapshot would take this copy for a use of the name.
  explicit_bzero(piece.file_name.data(), piece.file_name.size());
  if (!piece.pauses) set_expressions(std::move(piece.name_expressions));
}

SnapshotFit PiecewiseProgram::prepare_snapshot() {
  state_ = State::snapshot;
  const CompilerHeap heap;
  if (!heap.is_whole() || !source_.refresh(heap)) return SnapshotFit::none;
  return name_.examine(heap);
}

void PiecewiseProgram::set_expressions(std::vector<std::string> expressions) {
  if (expressions.empty()) return;
  if (pragma_references_.empty()) report_unfit("NVRTC's name expressions were not found");
  expressions_ = std::move(expressions);
  sorted_expressions_.assign(expressions_.begin(), expressions_.end());
  std::ranges::sort(sorted_expressions_);
  sorted_expressions_.erase(std::unique(sorted_expressions_.begin(), sorted_expressions_.end()),
                            sorted_expressions_.end());

  std::string_view rest = pragma_references_.front().text();
  for (size_t index = 0; index < sorted_expressions_.size(); ++index) {
    const std::string placeholder = expression_placeholder(index);
    const size_t at = rest.find(placeholder);
    if (at == std::string_view::npos) report_unfit("NVRTC has its name expressions in another order");
    pragmas_.append(rest.substr(0, at)).append(sorted_expressions_[index]);
    rest.remove_prefix(at + placeholder.size());
  }
  pragmas_ += rest;
  for (FoundReference& reference : pragma_references_) reference.replace({pragmas_.data(), pragmas_.size()});
}

void PiecewiseProgram::finish(CompileOutput& output) const {
  if (state_ == State::starting) report_unfit("NVRTC has not looked for its built-in header");
  for (const std::string* text : {&output.log, &output.ptx, &output.cubin}) {
    if (has_placeholder(*text)) report_unfit("the output has a placeholder");
  }
  if (output.status != status_success) return;
  if (output.lowered_names.size() != sorted_expressions_.size()) report_unfit("the lowered names do not fit");
  std::vector<std::string> names;
  for (const std::string_view expression : expressions_) {
    const auto index =
        std::ranges::lower_bound(sorted_expressions_, expression) - sorted_expressions_.begin();
    names.push_back(output.lowered_names[static_cast<size_t>(index)]);
  }
  output.lowered_names = std::move(names);
}

}  // namespace kcache::core
