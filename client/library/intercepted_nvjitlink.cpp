#include "client/library/interception.hpp"
#include "common/file_observer.hpp"
#include "common/link_inputs.hpp"

namespace kcache::core {
namespace {

constexpr int success = 0;

struct Link {
  // Gives the real link the inputs that were held back: as data, since a file may have changed. Returns the
  // first failure.
  int catch_up() {
    int status = success;
    for (; added < request.inputs.size() && status == success; ++added) {
      const LinkInput& input = request.inputs[added];
      const std::string& bytes = input.content.text;
      const char* name = input.name.empty() ? nullptr : input.name.c_str();
      status = library.call("AddData", handle, input.type, bytes.c_str(), bytes.size(), name);
    }
    return status;
  }

  // From now on the real link is all that the program has asked for.
  int make_real(const Call& call) {
    if (std::exchange(is_real, true)) return success;
    const int status = catch_up();
    if (!output || status != success) return status;
    note_bypass(request, "the cache could not answer a call of nvJitLink" + std::string(call.function) +
                             ", so the link was done again");
    return library.call("Complete", handle);
  }

  RealLibrary library;
  void* handle = nullptr;
  Request request;
  // How many inputs the real link has.
  size_t added = 0;
  bool is_real = false;
  // Once the cache has completed it.
  std::optional<CompileOutput> output;
};

using Links = Handles<Link>;

int create(const Call& call) {
  const int status = call.pass_on_for_status();
  if (status != success) return status;
  void* handle = *call.argument<void**>(0);
  auto options = strings_from(call.argument<const char**>(2), call.argument<uint32_t>(1));
  auto library = RealLibrary::of(call);
  std::shared_ptr<Link> link;
  if (options && library) {
    link = std::make_shared<Link>();
    link->library = std::move(*library);
    link->handle = handle;
    link->request.operation = Operation::link;
    link->request.options = std::move(*options);
  }
  Links::all().set(handle, std::move(link));
  return status;
}

std::optional<LinkInput> input_of(const Call& call) {
  const auto type = static_cast<InputType>(call.argument<uint32_t>(1));
  const auto* first = call.argument<const char*>(2);
  // Archives and index files lead to other files.
  if (first == nullptr || !(type <= InputType::object || type == InputType::any)) return std::nullopt;
  LinkInput input{type, "", {}};
  if (call.function == "AddFile") {
    FileAnswer file = FileObserver().read(first);
    input = {type, first, Content::of(std::move(file.content))};
  } else {
    const auto* name = call.argument<const char*>(4);
    input = {type, name != nullptr ? name : "", Content::of({first, call.argument<size_t>(3)})};
    // An empty name would reach nvJitLink as none.
    if (name != nullptr && input.name.empty()) return std::nullopt;
  }
  return check_whole(input) && !input.content.text.starts_with("!<") ? std::optional(std::move(input))
                                                                     : std::nullopt;
}

// Adding PTX compiles it, and must fail here if it is bad. So it is held back if the cache knows that
// it can be added: from a link of this input alone, which is often the very link that follows.
int add(const Call& call, Link& link) {
  auto input = link.is_real || link.output ? std::nullopt : input_of(call);
  const InputType kind = input ? binary_type_of(input->content.text) : InputType::any;
  const bool is_cheap =
      (kind == InputType::ltoir || kind == InputType::cubin) && link.added == link.request.inputs.size();
  if (input && !is_cheap) {
    Request alone;
    alone.operation = Operation::link;
    alone.options = link.request.options;
    alone.inputs = {*input};
    const auto tried = ask_cache(std::move(alone), link.library);
    if (!tried || (tried->status != success && tried->failed_step < 2)) input.reset();
  }
  if (!input) {
    const int status = link.make_real(call);
    return status != success ? status : call.pass_on_for_status();
  }
  const int status = is_cheap ? call.pass_on_for_status() : success;
  link.is_real = status != success;
  link.request.inputs.push_back(std::move(*input));
  link.added += is_cheap ? 1 : 0;
  return status;
}

// A link that fails is always done for real, for its logs and for what it prints.
int complete(const Call& call, Link& link) {
  if (!link.is_real && !link.output) {
    link.output = ask_cache(link.request, link.library);
    if (link.output && link.output->status == success) return success;
  }
  link.output = link.output && link.output->status == success ? std::move(link.output) : std::nullopt;
  const int status = link.make_real(call);
  link.output.reset();
  return status != success ? status : call.pass_on_for_status();
}

std::optional<std::string_view> output_for(std::string_view function, const CompileOutput& output) {
  const auto with_nul = [](const std::string& text) {
    return std::string_view(text.c_str(), text.empty() ? 0 : text.size() + 1);
  };
  if (function.ends_with("Size")) function.remove_suffix(4);
  if (function == "GetErrorLog") return with_nul(output.log);
  if (function == "GetInfoLog") return with_nul(output.info_log);
  if (function == "GetLinkedCubin" && !output.cubin.empty()) return output.cubin;
  if (function == "GetLinkedPtx" && !output.ptx.empty()) return with_nul(output.ptx);
  return std::nullopt;
}

}  // namespace

intptr_t intercept_nvjitlink(const Call& call) {
  if (call.function == "Create") return create(call);
  if (call.function == "Destroy") {
    // The inputs outlive the real link.
    const auto link = call.arguments[0] != 0 ? Links::all().set(*call.argument<void**>(0), nullptr) : nullptr;
    return call.pass_on();
  }
  const auto link = Links::all().find(call.arguments[0]);
  if (!link) return call.pass_on();
  if (call.function == "AddData" || call.function == "AddFile") return add(call, *link);
  if (call.function == "Complete") return complete(call, *link);
  const auto output = link->output ? output_for(call.function, *link->output) : std::nullopt;
  // An empty log has the size zero, and is written as a NUL all the same.
  if (output && output->empty() && !call.function.ends_with("Size") &&
      give_output(call, std::string(1, '\0')))
    return success;
  if (output && give_output(call, *output)) return success;
  link->make_real(call);
  return call.pass_on();
}

}  // namespace kcache::core
