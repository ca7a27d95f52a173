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
      status = library.call("AddData", handle, input.type, bytes.c_str(), bytes.size(), input.c_name());
    }
    return status;
  }

  // From now on the real link is all that the program has asked for. The link counts as a bypass for
  // `reason`.
  int make_real(const Error& reason) {
    if (std::exchange(is_real, true)) return success;
    if (answer) {
      note_bypass(request, reason.message, &*answer);
    } else {
      note_result(request, reason);
    }
    const int status = catch_up();
    return answer && status == success ? library.call("Complete", handle) : status;
  }

  // Makes the link real, and then the call.
  int pass_on(const Call& call, const Error& reason) {
    const int status = make_real(reason);
    return status != success ? status : call.pass_on_for_status();
  }

  RealLibrary library;
  void* handle = nullptr;
  Request request;
  // How many inputs the real link has.
  size_t added = 0;
  bool is_real = false;
  // The link of the first input alone, until another is added.
  std::optional<Compiled> trial;
  // Once the cache has completed it.
  std::optional<Compiled> answer;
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

Error unsupported(std::string reason) {
  return {ErrorCode::unsupported, std::move(reason)};
}

Error cannot_answer(const Call& call) {
  return unsupported("the cache could not answer a call of nvJitLink" + std::string(call.function));
}

Result<LinkInput> input_of(const Call& call) {
  const auto type = static_cast<InputType>(call.argument<uint32_t>(1));
  const auto* first = call.argument<const char*>(2);
  if (first == nullptr) return unsupported("an input of a link is null");
  LinkInput input{type, "", {}};
  if (call.function == "AddFile") {
    FileAnswer file = FileObserver().read(first);
    input = {type, first, Content::of(std::move(file.content))};
  } else {
    const auto* name = call.argument<const char*>(4);
    input = {type, name != nullptr ? name : "", Content::of({first, call.argument<size_t>(3)}),
             name != nullptr && *name == '\0'};
  }
  const std::string& bytes = input.content.text;
  const bool is_known_type = type <= InputType::library || type == InputType::any;
  if (!is_known_type || (bytes.starts_with("!<") && !bytes.starts_with("!<arch>\n")))
    return unsupported("an input of a link leads to other files, as an index or a thin archive does");
  if (const auto whole = check_whole(input); !whole) return whole.error();
  return input;
}

// Adding PTX compiles it, and must fail here if it is bad. So it is held back if the cache knows that it can
// be added: from a link of this input alone, which is often the very link that follows.
Result<Compiled> try_alone(const LinkInput& input, const Link& link) {
  Request alone;
  alone.operation = Operation::link;
  alone.options = link.request.options;
  alone.inputs = {input};
  auto tried = ask_cache(alone, link.library);
  constexpr uint32_t step_of_completing = 2;
  if (tried && tried->output.status != success && tried->output.failed_step < step_of_completing)
    return unsupported("nvJitLink refuses an input, and was left to say so");
  return tried;
}

int add(const Call& call, Link& link) {
  if (link.is_real || link.answer) return link.pass_on(call, cannot_answer(call));
  auto input = input_of(call);
  if (!input) return link.pass_on(call, input.error());
  link.trial.reset();
  const InputType kind = binary_type_of(input->content.text);
  const bool is_cheap = kind == InputType::ltoir || kind == InputType::cubin;
  if (is_cheap && link.added == link.request.inputs.size()) {
    const int status = call.pass_on_for_status();
    link.request.inputs.push_back(std::move(*input));
    ++link.added;
    if (status != success) link.make_real(unsupported("nvJitLink refuses an input, and was left to say so"));
    return status;
  }
  auto tried = try_alone(*input, link);
  if (!tried) return link.pass_on(call, tried.error());
  if (link.request.inputs.empty()) link.trial = std::move(*tried);
  link.request.inputs.push_back(std::move(*input));
  return success;
}

int complete(const Call& call, Link& link) {
  if (link.is_real || link.answer) {
    const int status = link.pass_on(call, cannot_answer(call));
    link.answer.reset();
    return status;
  }
  auto answer = link.trial ? std::move(*link.trial) : ask_cache(link.request, link.library);
  if (!answer) return link.pass_on(call, answer.error());
  // A link that fails is always done for real, for its logs and for what it prints.
  if (answer->output.status != success)
    return link.pass_on(call, unsupported("a link fails, and nvJitLink was left to say why"));
  note_result(link.request, answer);
  link.answer = std::move(*answer);
  return success;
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
  const auto output = link->answer ? output_for(call.function, link->answer->output) : std::nullopt;
  // An empty log has the size zero, and is written as a NUL all the same.
  if (output && output->empty() && !call.function.ends_with("Size") &&
      give_output(call, std::string(1, '\0')))
    return success;
  if (output && give_output(call, *output)) return success;
  link->make_real(cannot_answer(call));
  return call.pass_on();
}

}  // namespace kcache::core
