#include <optional>

#include "common/tools/daemon_link.hpp"
#include "common/tools/nvrtc/input/source_rules.hpp"
#include "common/tools/nvrtc/memory/file_macros.hpp"
#include "common/tools/nvrtc/memory/piecewise_program.hpp"
#include "common/tools/nvrtc/nvrtc.hpp"
#include "common/tools/nvrtc/time_watch.hpp"
#include "common/tools/nvrtc/times_file.hpp"

namespace kcache::core {
namespace {

template <typename OneHeader = Header>
struct Texts {
  std::string source;
  std::vector<OneHeader> headers;

  void fields(auto& archive) { archive(source, headers); }
};

// Is encoded as a Header, without a copy of its text.
struct HeaderView {
  std::string_view name;
  std::string_view text;

  void fields(auto& archive) { archive(name, text); }
};

// Runs one compile inside a worker.
class NvrtcTask final : public WorkerTask {
 public:
  NvrtcTask(const Nvrtc& nvrtc, const WorkerInput& input, Texts<> texts)
      : nvrtc_(nvrtc),
        input_(input),
        texts_(std::move(texts)),
        time_(input.has_real_time, input.invocation.file_times) {
    if (input.is_in_pieces) pieces_.emplace(input.invocation.name, texts_.source);
  }

  CompileOutput run() override {
    std::vector<std::string> own_options;
    if (input_.wants_phases) own_options.push_back(TimesFile::option());
    if (!input_.has_real_time) own_options.push_back(TimeWatch::option());
    NvrtcCall call;
    call.name = input_.invocation.name.c_str();
    call.source = texts_.source.c_str();
    call.add_headers(texts_.headers);
    // kcache's own options come first, where none can be taken for the value of a caller's option.
    call.options = c_strings(own_options);
    for (const std::string& option : input_.invocation.options) call.options.push_back(option.c_str());
    call.name_expressions = c_strings(input_.name_expressions);
    call.destroys_program = false;
    StringWatcher::current = &file_macros_;
    CompileOutput output = nvrtc_.compile(call);
    StringWatcher::current = nullptr;
    if (pieces_) pieces_->finish(output);
    file_macros_.finish(output);

    const bool is_watched = input_.has_real_time || time_.was_asked();
    if (!is_watched && output.status == status_success) report_use_of_time();
    if (input_.wants_phases) send_to_daemon(frame(FrameType::phases, times_.phases()));
    return output;
  }

  std::vector<std::string> names_in_memory() const override {
    std::vector<std::string> names;
    for (const Header& header : texts_.headers) names.push_back(header.name);
    return names;
  }

  bool is_made_up_name(std::string_view name) const override {
    return is_name_of_generated_text(name) || (pieces_ && has_placeholder(name));
  }

  void notice(std::string_view path) override {
    if (TimeWatch::is_reserved(path)) report_use_of_time();
    if (pieces_) pieces_->notice(path);
  }

  PiecewiseInput* piecewise_input() override { return pieces_ ? &*pieces_ : nullptr; }
  PrivateFiles* private_files() override { return input_.wants_phases ? &times_ : nullptr; }
  char* text_of_time(const std::time_t& time) override { return time_.text_of(time); }

 private:
  const Nvrtc& nvrtc_;
  const WorkerInput& input_;
  const Texts<> texts_;
  std::optional<PiecewiseProgram> pieces_;
  TimesFile times_;
  TimeWatch time_;
  FileMacros file_macros_;
};

}  // namespace

std::string encode_nvrtc_task(const std::string& source, const NvrtcInput& headers) {
  Texts<HeaderView> texts{source, {}};
  for (const auto& set : headers.header_sets) {
    for (const Header& header : set->headers) texts.headers.push_back({header.name, header.text});
  }
  return encode_record(texts);
}

std::unique_ptr<WorkerTask> Nvrtc::make_task(const WorkerInput& input) const {
  auto texts = decode_record<Texts<>>(input.tool_input);
  if (!texts) return nullptr;
  return std::make_unique<NvrtcTask>(*this, input, std::move(*texts));
}

}  // namespace kcache::core
