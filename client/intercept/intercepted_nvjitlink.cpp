#include "client/intercept/interception.hpp"
#include "common/files/file_observer.hpp"
#include "common/tools/nvjitlink/nvjitlink_tool.hpp"

namespace kcache::core {
namespace {

constexpr int success = 0;

// A Link is kcache's state for one nvJitLinkHandle. It holds back from the real link those inputs that are
// costly to add. The table of handles owns it until nvJitLinkDestroy.
struct Link {
  // Gives the real link the inputs that were held back, and returns the status of the first failure. They are
  // added as data, because a file may have changed since it was read.
  int add_held_inputs() {
    int status = success;
    for (; added < link_inputs(request).size() && status == success; ++added) {
      const LinkInput& input = link_inputs(request)[added];
      const std::string& bytes = input.content.text;
      status = real.call("AddData", input.type, bytes.c_str(), bytes.size(), input.c_name());
    }
    return status;
  }

  // Repeats on the real link everything that the program has asked for so far, and leaves all later calls to
  // it. The link counts as a bypass for `reason`.
  int make_real(const Error& reason) {
    if (is_real) return success;
    is_real = true;
    bypass = reason;
    if (answer) {
      note_bypass(request, reason.message, &*answer);
    } else {
      note_result(request, reason);
    }
    const int status = add_held_inputs();
    if (status != success || !answer) return status;
    return real.call("Complete");
  }

  // Calls make_real(), and passes the call to the real library if that succeeds.
  int pass_on(const Call& call, const Error& reason) {
    if (is_real) trace_bypass(request, bypass);
    const int status = make_real(reason);
    if (status != success) return status;
    return call.pass_on_for_status();
  }

  RealHandle real;
  Request request = nvjitlink_tool().make_request();
  // The real link has been given this many inputs.
  size_t added = 0;
  bool is_real = false;
  // This says why the link is real.
  Error bypass;
  // This is the result of linking the first input alone. It is kept until another input is added.
  std::optional<Compiled> trial;
  // This is set once the cache has completed the link.
  std::optional<Compiled> answer;
};

using Links = Handles<Link>;

bool describe_link(const Call& call, Link& link) {
  auto options = strings_from(call.argument<const char**>(2), call.argument<uint32_t>(1));
  if (options) link.request.options = std::move(*options);
  return options.has_value();
}

Result<LinkInput> input_of(const Call& call) {
  const auto type = static_cast<InputType>(call.argument<uint32_t>(1));
  // This argument is a path for AddFile, and the bytes for AddData.
  const auto* path_or_data = call.argument<const char*>(2);
  if (path_or_data == nullptr) return Error::unsupported("an input of a link is null");
  LinkInput input{type, "", {}};
  if (call.function == "AddFile") {
    FileAnswer file = FileObserver().read(path_or_data);
    input = {type, path_or_data, Content::of(std::move(file.content))};
  } else {
    const auto size = call.argument<size_t>(3);
    const auto* name = call.argument<const char*>(4);
    const bool has_empty_name = name != nullptr && *name == '\0';
    input = {type, name != nullptr ? name : "", Content::of({path_or_data, size}), has_empty_name};
  }
  const std::string& bytes = input.content.text;
  const bool is_known_type = type <= InputType::library || type == InputType::any;
  const bool is_special_archive = bytes.starts_with("!<") && !bytes.starts_with("!<arch>\n");
  if (!is_known_type || is_special_archive)
    return Error::unsupported("an input of a link leads to other files, as an index or a thin archive does");
  if (const auto whole = check_whole(input); !whole) return whole.error();
  return input;
}

// Adding PTX compiles it, so the call that adds bad PTX must fail. An input is therefore held back only if
// the cache knows that it can be added. This function finds that out from a link of the input alone, which is
// often the very link that the program completes next.
Result<Compiled> try_alone(const LinkInput& input, const Link& link) {
  Request alone = nvjitlink_tool().make_request();
  alone.options = link.request.options;
  link_inputs(alone) = {input};
  auto tried = ask_cache(alone, link.real);
  // In a link of one input, step 0 takes the options, step 1 adds the input and step 2 completes the link.
  constexpr uint32_t step_of_completing = 2;
  if (tried && tried->output.status != success && tried->output.failed_step < step_of_completing)
    return Error::unsupported("nvJitLink refuses an input, and was left to say so");
  return tried;
}

int add(const Call& call, Link& link) {
  if (link.is_real || link.answer) return link.pass_on(call, cannot_answer(call));
  auto input = input_of(call);
  if (!input) return link.pass_on(call, input.error());
  link.trial.reset();
  const InputType kind = binary_type_of(input->content.text);
  const bool is_cheap = kind == InputType::ltoir || kind == InputType::cubin;
  if (is_cheap && link.added == link_inputs(link.request).size()) {
    const int status = call.pass_on_for_status();
    link_inputs(link.request).push_back(std::move(*input));
    ++link.added;
    if (status != success)
      link.make_real(Error::unsupported("nvJitLink refuses an input, and was left to say so"));
    return status;
  }
  auto tried = try_alone(*input, link);
  if (!tried) return link.pass_on(call, tried.error());
  if (link_inputs(link.request).empty()) link.trial = std::move(*tried);
  link_inputs(link.request).push_back(std::move(*input));
  return success;
}

int complete(const Call& call, Link& link) {
  if (link.is_real || link.answer) {
    const int status = link.pass_on(call, cannot_answer(call));
    link.answer.reset();
    return status;
  }
  auto answer = link.trial ? std::move(*link.trial) : ask_cache(link.request, link.real);
  if (!answer) return link.pass_on(call, answer.error());
  // A link that fails is always repeated by the real library, so that its logs and what it prints are exact.
  if (answer->output.status != success)
    return link.pass_on(call, Error::unsupported("a link fails, and nvJitLink was left to say why"));
  note_result(link.request, answer);
  link.answer = std::move(*answer);
  return success;
}

std::optional<std::string_view> output_for(std::string_view function, const CompileOutput& output) {
  if (function.ends_with("Size")) function.remove_suffix(std::string_view("Size").size());
  if (function == "GetErrorLog") return output.log.empty() ? "" : with_nul(output.log);
  if (function == "GetInfoLog") return output.info_log.empty() ? "" : with_nul(output.info_log);
  if (function == "GetLinkedCubin" && !output.cubin.empty()) return output.cubin;
  if (function == "GetLinkedPtx" && !output.ptx.empty()) return with_nul(output.ptx);
  return std::nullopt;
}

// Returns false unless the call asks for an output that the cache has, and that output could be given.
bool give_cached_output(const Call& call, const Link& link) {
  if (!link.answer) return false;
  const auto output = output_for(call.function, link.answer->output);
  if (!output) return false;
  // An empty log has the size zero, but nvJitLink still writes a NUL for it.
  if (output->empty() && !call.function.ends_with("Size")) return give_output(call, std::string(1, '\0'));
  return give_output(call, *output);
}

}  // namespace

intptr_t intercept_nvjitlink(const Call& call) {
  if (call.function == "Create") return Links::create(call, std::bind_front(describe_link, std::cref(call)));
  if (call.function == "Destroy") return Links::destroy(call);
  const auto link = Links::find(call);
  if (!link) return call.pass_on();
  if (call.function == "AddData" || call.function == "AddFile") return add(call, *link);
  if (call.function == "Complete") return complete(call, *link);
  if (give_cached_output(call, *link)) return success;
  link->make_real(cannot_answer(call));
  return call.pass_on();
}

}  // namespace kcache::core
