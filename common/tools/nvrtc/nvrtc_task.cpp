#include "common/tools/nvrtc/nvrtc_task.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/tools/daemon_link.hpp"
#include "common/tools/nvrtc/program_names.hpp"
#include "common/tools/nvrtc/scratch_files.hpp"
#include "common/tools/nvrtc/time_watch.hpp"

namespace kcache::core {
namespace {

struct Texts {
  std::string source;
  std::vector<Header> headers;
};

template <typename Archive>
void fields(Archive& archive, Texts& texts) {
  archive(texts.source, texts.headers);
}

// Removes the last of a line's comma-separated cells, and returns it.
std::string take_last_cell(std::string_view& line) {
  const size_t comma = line.rfind(',');
  const std::string_view cell = line.substr(comma + 1);
  line = comma == std::string_view::npos ? "" : line.substr(0, comma);
  return std::string(trimmed(cell));
}

// Each line of the table of --time is "file, phase, number, ms", and the file's name may have commas.
std::vector<Phase> phases_in(std::string_view table) {
  constexpr long max_milliseconds = 1L << 30;
  constexpr size_t max_name_bytes = 256;
  std::vector<Phase> phases;
  while (!table.empty() && phases.size() < max_phases) {
    std::string_view line = table.substr(0, table.find('\n'));
    table.remove_prefix(std::min(line.size() + 1, table.size()));
    const std::string unit = take_last_cell(line);
    if (unit != "ms") continue;
    const std::string number = take_last_cell(line);
    const std::string name = take_last_cell(line);
    const long milliseconds = std::clamp(std::atol(number.c_str()), 0L, max_milliseconds);
    phases.push_back({name.substr(0, max_name_bytes), static_cast<uint32_t>(milliseconds)});
  }
  return phases;
}

// Runs one compile inside a worker. The worker's main thread owns it, and WorkerTask says which threads call
// it.
class NvrtcTask final : public WorkerTask {
 public:
  NvrtcTask(const Nvrtc& nvrtc, const WorkerInput& input, Texts texts)
      : nvrtc_(nvrtc), input_(input), texts_(std::move(texts)), scratch_(input), time_(input.has_real_time) {}

  CompileOutput run() override {
    std::vector<std::string> own_options = scratch_.options();
    if (!input_.has_real_time) own_options.push_back(TimeWatch::option());
    NvrtcCall call;
    call.name = input_.invocation.name.c_str();
    call.source = texts_.source.c_str();
    call.add_headers(texts_.headers);
    // kcache's own options come first, where none can be taken for the value of a caller's option.
    call.options = c_strings(own_options);
    for (const std::string& option : input_.invocation.options) call.options.push_back(option.c_str());
    call.name_expressions = c_strings(input_.name_expressions);
    call.creates_pch = input_.pch == PchUse::create;
    CompileOutput output = nvrtc_.compile(call);

    const bool is_watched = input_.has_real_time || time_.was_asked();
    if (!is_watched && output.status == status_success) report_use_of_time();
    if (input_.wants_phases) send_to_daemon(frame(FrameType::phases, phases_in(scratch_.times())));
    return output;
  }

  std::vector<std::string> names_in_memory() const override {
    std::vector<std::string> names;
    for (const Header& header : texts_.headers) names.push_back(header.name);
    return names;
  }

  bool is_made_up_name(std::string_view name) const override { return is_name_of_generated_text(name); }

  void notice(std::string_view path) override {
    if (TimeWatch::is_reserved(path)) report_use_of_time();
  }

  PrivateFiles* private_files() override { return &scratch_; }
  char* text_of_time(const std::time_t& time) override { return time_.text_of(time); }

 private:
  const Nvrtc& nvrtc_;
  const WorkerInput& input_;
  const Texts texts_;
  ScratchFiles scratch_;
  TimeWatch time_;
};

}  // namespace

std::string encode_nvrtc_task(const NvrtcInput& input) {
  Texts texts{input.source.text, {}};
  for (const auto& set : input.header_sets)
    texts.headers.insert(texts.headers.end(), set->headers.begin(), set->headers.end());
  return encode_record(texts);
}

std::unique_ptr<WorkerTask> make_nvrtc_task(const Nvrtc& nvrtc, const WorkerInput& input) {
  auto texts = decode_record<Texts>(input.tool_input);
  if (!texts) return nullptr;
  return std::make_unique<NvrtcTask>(nvrtc, input, std::move(*texts));
}

}  // namespace kcache::core
