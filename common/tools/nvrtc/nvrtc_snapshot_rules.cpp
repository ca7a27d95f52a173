
#include <algorithm>
#include <set>

#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/files/include_lines.hpp"
#include "common/request/keys.hpp"
#include "common/tools/nvrtc/input/source_rules.hpp"
#include "common/tools/nvrtc/memory/placeholders.hpp"
#include "common/tools/nvrtc/nvrtc.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "common/tools/snapshot_rules.hpp"

namespace kcache::core {
namespace {

// NVRTC reads about this much code in the time that making a snapshot takes.
constexpr size_t costly_bytes = 8 * kibibyte;

// NVRTC may escape, convert or refuse a name with any other character.
bool is_plain(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char letter) {
    return letter >= ' ' && letter <= '~' && letter != '\\' && letter != '"';
  });
}

bool can_be_paused(const Request& request, const Invocation& invocation) {
  const NvrtcInput& input = nvrtc_input(request);
  const std::string name = file_name(invocation.name);
  const bool is_only_dots = name.find_first_not_of('.') == std::string::npos;
  // NVRTC reads the name with the options, and so takes some for one.
  if (!is_plain(invocation.name) || invocation.name.starts_with('-') || is_only_dots ||
      name.size() >= file_name_room || is_name_of_generated_text(name) ||
      !std::ranges::all_of(request.name_expressions, is_plain))
    return false;
  for (const auto& set : input.header_sets) {
    if (std::ranges::count(set->headers, invocation.name, &Header::name) > 0) return false;
  }
  // Another first byte above ASCII may announce another encoding.
  const std::string& source = input.source.text;
  return source.starts_with(byte_order_mark) || static_cast<unsigned char>(source[0]) <= '~';
}

size_t count_expressions(const Request& request) {
  return std::set<std::string_view>(request.name_expressions.begin(), request.name_expressions.end()).size();
}

Invocation with_placeholder(Invocation invocation) {
  invocation.name.replace(invocation.name.rfind('/') + 1, std::string::npos, file_name_placeholder());
  return invocation;
}

// Returns the end of the last line that has an #include, or zero.
size_t end_of_includes(std::string_view text) {
  constexpr size_t max_lines = 4096;
  const std::vector<IncludeLine> lines = include_lines(text, max_lines);
  if (lines.empty()) return 0;
  return text.find('\n', static_cast<size_t>(lines.back().name.data() - text.data())) + 1;
}

// Implements SnapshotRules for NVRTC.
class NvrtcSnapshotRules final : public SnapshotRules {
 public:
  std::string_view text(const Request& request) const override { return nvrtc_input(request).source.text; }

  WorkerInput placeholder_input(const Request& request, const Invocation& invocation) const override {
    const std::string source = source_placeholder(text(request).starts_with(byte_order_mark));
    WorkerInput input{with_placeholder(invocation), encode_nvrtc_task(source, nvrtc_input(request)), {}};
    const size_t expressions = count_expressions(request);
    for (size_t index = 0; index < expressions; ++index)
      input.name_expressions.push_back(expression_placeholder(index));
    input.is_in_pieces = true;
    return input;
  }

  std::optional<Digest> family(const Request& request, const Invocation& invocation) const override {
    if (!can_be_paused(request, invocation)) return std::nullopt;
    Hasher hasher = begin_key("snapshot family");
    hasher.field("invocation", encode_record(with_placeholder(invocation)))
        .field("byte order mark", text(request).starts_with(byte_order_mark) ? 1 : 0)
        .field("name expressions", count_expressions(request));
    for (const auto& set : nvrtc_input(request).header_sets) hasher.field("headers", set->digest);
    return hasher.finish();
  }

  // A long text after the last #include is taken for a library with a kernel at its end.
  size_t likely_prefix(std::string_view text) const override {
    const size_t includes = end_of_includes(text);
    if (text.size() - includes < 8 * costly_bytes) return includes;
    return std::max(includes, text.rfind('\n', text.size() - costly_bytes) + 1);
  }

  bool is_costly(std::string_view part) const override {
    return part.size() >= costly_bytes || !include_lines(part, 1).empty();
  }

  bool may_test_for_files(std::string_view file) const override {
    return file.size() > max_guessed_text_bytes || contains(file, "has_include");
  }

  bool may_test_for_files(const Request& request, size_t prefix_bytes) const override {
    const auto tests = [this](std::string_view part) { return may_test_for_files(part); };
    for (const auto& set : nvrtc_input(request).header_sets) {
      if (std::ranges::any_of(set->headers, tests, &Header::text)) return true;
    }
    return tests(text(request).substr(0, prefix_bytes)) || std::ranges::any_of(request.options, tests);
  }

  // The two differ in all that a snapshot lets differ. Their logs quote lines from before and after the
  // pause, and the second finds itself by its name.
  Canary canary(const CompilerInfo& compiler) const override {
    const std::string shared =
        "#include \"canary.h\"\n__device__ int early() { return __LINE__; }\n"
        "static __device__ int count() { static int calls; return ++calls; }\nstatic __device__ void "
        "never_used() {}\n";
    const auto make = [&](const char* name, const std::string& rest, std::vector<std::string> expressions) {
      Request request = compile_request(name, shared + rest);
      request.arch = "sm_" + std::to_string(compiler.architectures.at(0));
      request.options = {"-lineinfo"};
      request.working_directory = "/";
      request.name_expressions = std::move(expressions);
      nvrtc_input(request).header_sets = {HeaderSet::of({{"canary.h", "#warning before the pause\n"}})};
      return request;
    };
    const std::string kernel =
        "template <class T> __global__ void k(T* x) { int unused; *x = count() + __FILE__[*x]; }\n";
    return {make("first.cu", kernel, {"k<int>", "k<char>"}),
            make("other.cu", kernel + "#if __has_include(\"other.cu\")\n#warning found\n#endif",
                 {"k<short>", "k<long long>", "k<short>"}),
            shared.size()};
  }
};

}  // namespace

const SnapshotRules& nvrtc_snapshot_rules() {
  static constexpr NvrtcSnapshotRules rules;
  return rules;
}

}  // namespace kcache::core
