#pragma once

#include "common/tools/compiler.hpp"
#include "common/tools/nvrtc/memory/placeholders.hpp"
#include "common/tools/nvrtc/memory/program_name_copies.hpp"
#include "common/tools/nvrtc/memory/source_buffer.hpp"

namespace kcache::core {

// Turns a compile of placeholders into that of a real request, while NVRTC runs. That depends on how NVRTC
// keeps things in its memory. Wherever this finds something else, it ends the worker with report_unfit(), and
// the daemon compiles the request in the plain way.
class PiecewiseProgram final : public PiecewiseInput {
 public:
  // `name` and `source` are the placeholders. The second must outlive this.
  PiecewiseProgram(const std::string& name, std::string_view source);

  // The compiler is about to look at this path.
  void notice(std::string_view path);
  // Puts the lowered names into the order of the request's name expressions.
  void finish(CompileOutput& output) const;

  void take(Piece piece) override;
  bool is_pause(const void* address) const override { return source_.is_protected(address); }
  SnapshotFit prepare_snapshot() override;
  bool is_program(std::string_view name) const override { return name_.is_named(name); }

 private:
  enum class State { starting, reading, snapshot };

  void attach();
  void switch_to(Piece& piece);
  void set_expressions(std::vector<std::string> expressions);

  const std::string_view source_placeholder_;
  State state_ = State::starting;
  // The first piece waits here until NVRTC has opened the source.
  Piece first_;
  SourceBuffer source_;
  ProgramNameCopies name_;

  // NVRTC writes a text with a #pragma for each name expression, which it reads after the source.
  std::vector<FoundReference> pragma_references_;
  std::string pragmas_;
  std::vector<std::string> expressions_;
  // NVRTC sorts the expressions, and drops repeated ones.
  std::vector<std::string_view> sorted_expressions_;
};

}  // namespace kcache::core
