#include "tests/common/tools/shout/shout_tool.hpp"

#include "common/os/shared_library.hpp"
#include "common/request/content.hpp"
#include "common/tools/compiler.hpp"

namespace kcache::testing {
namespace {

using namespace core;

const Content& text_of(const Request& request) {
  return std::any_cast<const Content&>(request.input);
}

CompileOutput shout(const SharedLibrary& library, const std::string& text) {
  char capitals[256] = "";
  CompileOutput output;
  output.status = library.call(-1, "shout", text.c_str(), capitals, sizeof capitals);
  output.ptx = capitals;
  return output;
}

class ShoutTask final : public WorkerTask {
 public:
  ShoutTask(SharedLibrary library, std::string text) : library_(library), text_(std::move(text)) {}
  CompileOutput run() override { return shout(library_, text_); }

 private:
  SharedLibrary library_;
  std::string text_;
};

class ShoutCompiler final : public Compiler {
 public:
  explicit ShoutCompiler(SharedLibrary library) : library_(library) {}

  CompilerInfo info() const override { return {13, 0, {}, false}; }
  CompileOutput run(const Request& request) const override { return shout(library_, text_of(request).text); }
  CompileOutput warm_up() const override { return shout(library_, ""); }
  std::unique_ptr<WorkerTask> make_task(const WorkerInput& input) const override {
    return std::make_unique<ShoutTask>(library_, input.tool_input);
  }

 private:
  SharedLibrary library_;
};

class ShoutTool final : public Tool {
 public:
  constexpr ShoutTool()
      : Tool({.name = "Shout", .library = "libshout.so", .operation = "shout", .number = 100}) {}

  Result<std::unique_ptr<Compiler>> load(const std::vector<std::string>& libraries) const override {
    const auto library = SharedLibrary::open(libraries);
    if (!library) return library.error();
    return {std::make_unique<ShoutCompiler>(*library)};
  }

  Request make_request() const override {
    Request request;
    request.tool = this;
    request.input = Content();
    return request;
  }

  void write_input(const Request& request, bool with_contents, FieldWriter& out) const override {
    out.message(text_tag, [&] { write_content(out, text_of(request), with_contents); });
  }

  Result<> read_input(const FieldReader& in, Request& request) const override {
    auto text = read_content(in.bytes(text_tag));
    if (!text) return text.error();
    request.input = std::move(*text);
    return {};
  }

  uint64_t input_size(const Request& request) const override { return text_of(request).size; }
  bool has_contents(const Request& request) const override { return text_of(request).present(); }
  void hash_input(const Request& request, Hasher& hasher) const override {
    hasher.field("text", text_of(request).digest());
  }
  std::string input_for_worker(const Request& request) const override { return text_of(request).text; }
  InputSummary summarize(const Request& request) const override { return {text_of(request).digest(), {}}; }

  Result<CompilePlan> plan(const Request& request, const PlanRules& /*rules*/) const override {
    CompilePlan plan;
    plan.arch = request.arch;
    plan.invocation.working_directory = plan.paths.hide("cwd", "");
    return plan;
  }

 private:
  static constexpr uint32_t text_tag = 1;
};

}  // namespace

ToolList shout_tools() {
  static constexpr ShoutTool tool;
  static constexpr const Tool* tools[] = {&tool};
  return tools;
}

}  // namespace kcache::testing
