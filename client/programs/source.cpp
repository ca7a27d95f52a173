#include "client/programs/source.hpp"

#include "client/gpu/driver.hpp"
#include "client/pool/boundary.hpp"
#include "client/process/process_context.hpp"
#include "client/programs/program.hpp"
#include "client/programs/toolkit_folders.hpp"
#include "client/unused_headers/unused_headers.hpp"
#include "common/base/text.hpp"
#include "common/binary/architecture.hpp"
#include "common/tools/validation.hpp"

using namespace kcache::core;

namespace {

// Copies a source or a header without the byte-order mark that some editors save, which NVRTC may refuse.
Result<std::string> text_from(const char* text, size_t size) {
  auto bytes = bytes_from(text, size);
  if (bytes && bytes->starts_with(byte_order_mark)) bytes->erase(0, byte_order_mark.size());
  return bytes;
}

// Applies a change that has no error of its own to a handle, with the checks of guarded().
template <typename Handle, typename Change, typename... Pointers>
kcache_status change(Handle* handle, Change apply, Pointers... required) {
  return guarded({handle, required...}, [&]() -> Result<> {
    apply(*handle);
    return {};
  });
}

// An empty value is refused, because it is usually a mistake and would otherwise be treated as not given.
kcache_status set_text(kcache_source* source, std::string Request::*field, const char* what,
                       const char* value) {
  return guarded({source, value}, [&]() -> Result<> {
    if (*value == '\0') return Error::invalid(std::string(what) + " is empty");
    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): guarded() has refused a null source.
    source->request.*field = value;
    return {};
  });
}

Output output_to_link(const CompileOutput& output) {
  if (!output.ltoir.empty()) return Output::ltoir;
  if (!output.cubin.empty()) return Output::cubin;
  return Output::ptx;
}

// The folders go last, so that the caller's own come first.
Result<> add_toolkit_includes(Request& request) {
  const auto toolkit = toolkit_folders(request.toolkit_place);
  if (!toolkit) return toolkit.error();
  if (toolkit->includes.empty())
    return Error{ErrorCode::not_found, "the toolkit in " + toolkit->libraries +
                                           " has no include folder. The wheels nvidia-cuda-runtime, "
                                           "nvidia-cuda-crt and nvidia-cuda-cccl have its headers"};
  // A daemon must not pair these headers with another toolkit.
  if (toolkit->is_left_to_daemon) request.toolkit_place = toolkit->libraries;
  for (const std::string& folder : toolkit->includes) request.options.push_back("-I" + folder);
  return {};
}

kcache_source* settings_of(kcache_link* link) {
  return link != nullptr ? &link->settings : nullptr;
}

}  // namespace

Result<Request> kcache_source::to_request() const {
  Request made = request;
  if (!headers.empty()) nvrtc_input(made).header_sets.push_back(HeaderSet::of(headers));
  if (has_standard_headers) {
    const Result<std::string>& folder = standard_headers_folder();
    if (!folder) return folder.error();
    made.options.push_back("-I" + *folder);
  }
  if (has_toolkit_includes) {
    if (const auto added = add_toolkit_includes(made); !added) return added.error();
  }
  if (made.tool == &nvrtc_tool()) leave_out_unused_headers(made);
  const auto mode = paths ? *paths : default_path_mode();
  if (!mode) return mode.error();
  made.paths = *mode;
  return made;
}

bool kcache_link::bypasses_cache() const {
  return settings.bypasses_cache || std::ranges::any_of(parts, [](const auto& part) {
           const auto* source = std::get_if<kcache_source>(&part);
           return source != nullptr && source->bypasses_cache;
         });
}

std::vector<const Request*> kcache_link::source_requests() const {
  std::vector<const Request*> requests;
  for (const auto& part : parts) {
    if (const auto* source = std::get_if<kcache_source>(&part)) requests.push_back(&source->request);
  }
  return requests;
}

Result<> kcache::core::resolve_arch(Request& request) {
  const bool is_unnamed = request.arch.empty() && !has_arch_option(request);
  if (!is_unnamed && !is_native_arch(request.arch)) return {};
  const auto arch = native_arch(request.arch);
  if (!arch)
    return Error{arch.error().code, arch.error().message + ". To compile without one, give an architecture"};
  request.arch = *arch;
  request.ptx_if_newer = true;
  return {};
}

kcache_status kcache_header_set_create(size_t count, const char* const* names, const char* const* texts,
                                       const size_t* sizes, kcache_header_set** set) {
  return guarded({set}, [&]() -> Result<> {
    std::vector<Header> headers;
    for (size_t index = 0; index < count; ++index) {
      if (names == nullptr || texts == nullptr || names[index] == nullptr ||
          (texts[index] == nullptr && sizes == nullptr)) {
        return Error::invalid("the name or the text of a header is null");
      }
      const size_t size = sizes != nullptr ? sizes[index] : std::strlen(texts[index]);
      auto text = text_from(texts[index], size);
      if (!text) return text.error();
      headers.push_back({names[index], std::move(*text)});
    }
    *set = new kcache_header_set{HeaderSet::of(std::move(headers))};
    return {};
  });
}

void kcache_header_set_release(kcache_header_set* set) {
  delete set;
}

kcache_status kcache_source_create(const char* name, const char* text, size_t size, kcache_source** source) {
  return guarded({source}, [&]() -> Result<> {
    auto bytes = text_from(text, size);
    if (!bytes) return bytes.error();
    auto made = std::make_unique<kcache_source>();
    made->request = compile_request(name != nullptr ? name : "", std::move(*bytes));
    *source = made.release();
    return {};
  });
}

kcache_status kcache_source_copy(const kcache_source* source, kcache_source** copy) {
  return change(
      copy, [&](auto& made) { made = new kcache_source(*source); }, source);
}

void kcache_source_release(kcache_source* source) {
  delete source;
}

kcache_status kcache_source_add_option(kcache_source* source, const char* option) {
  return change(
      source, [&](auto& changed) { changed.request.options.emplace_back(option); }, option);
}

kcache_status kcache_source_add_name_expression(kcache_source* source, const char* expression) {
  return change(
      source, [&](auto& changed) { changed.request.name_expressions.emplace_back(expression); }, expression);
}

kcache_status kcache_source_add_header(kcache_source* source, const char* name, const char* text,
                                       size_t size) {
  return guarded({source, name}, [&]() -> Result<> {
    auto bytes = text_from(text, size);
    if (!bytes) return bytes.error();
    source->headers.push_back({name, std::move(*bytes)});
    return {};
  });
}

kcache_status kcache_source_add_headers(kcache_source* source, const kcache_header_set* set) {
  return change(
      source,
      [&](kcache_source& changed) {
        auto& sets = nvrtc_input(changed.request).header_sets;
        if (!changed.headers.empty()) sets.push_back(HeaderSet::of(std::exchange(changed.headers, {})));
        if (!set->headers->headers.empty()) sets.push_back(set->headers);
      },
      set);
}

kcache_status kcache_source_set_arch(kcache_source* source, const char* arch) {
  return set_text(source, &Request::arch, "the architecture", arch);
}

kcache_status kcache_source_add_fatbin_arch(kcache_source* source, const char* arch) {
  return guarded({source, arch}, [&]() -> Result<> {
    const auto usual = canonical_arch(arch);
    if (!usual)
      return Error::invalid(in_quotes(arch) + " is not an architecture such as sm_90 or compute_90");
    if (std::ranges::count(source->fatbin_archs, *usual) == 0) source->fatbin_archs.push_back(*usual);
    return {};
  });
}

kcache_status kcache_source_add_toolkit_includes(kcache_source* source) {
  return change(source, [](auto& changed) { changed.has_toolkit_includes = true; });
}

kcache_status kcache_source_add_standard_headers(kcache_source* source) {
  return change(source, [](auto& changed) {
    changed.has_toolkit_includes = true;
    changed.has_standard_headers = true;
  });
}

kcache_status kcache_source_set_driver(kcache_source* source, const char* version) {
  return set_text(source, &Request::driver, "the driver version", version);
}

kcache_status kcache_source_set_toolkit(kcache_source* source, const char* directory) {
  return set_text(source, &Request::toolkit_place, "the toolkit's folder", directory);
}

kcache_status kcache_source_set_paths(kcache_source* source, kcache_paths paths) {
  return guarded({source}, [&]() -> Result<> {
    if (static_cast<unsigned>(paths) > KCACHE_PATHS_EXACT) return Error::invalid("no such path mode");
    source->paths = static_cast<PathMode>(paths);
    return {};
  });
}

kcache_status kcache_source_emit(kcache_source* source, kcache_output output) {
  return guarded({source}, [&]() -> Result<> {
    const auto wanted = output_of(output);
    if (!wanted) return wanted.error();
    const Tool& tool = *source->request.tool;
    if (auto asked = tool.ask_for(*wanted, source->request); !asked) return asked;
    return tool.ask_for(Output::cubin, source->request);
  });
}

kcache_status kcache_source_bypass_cache(kcache_source* source) {
  return change(source, [](auto& changed) { changed.bypasses_cache = true; });
}

kcache_status kcache_link_create(kcache_link** link) {
  return change(link, [](auto& made) {
    made = new kcache_link;
    made->settings.request = nvjitlink_tool().make_request();
  });
}

kcache_status kcache_link_copy(const kcache_link* link, kcache_link** copy) {
  return change(
      copy, [&](auto& made) { made = new kcache_link(*link); }, link);
}

void kcache_link_release(kcache_link* link) {
  delete link;
}

kcache_status kcache_link_add_source(kcache_link* link, const kcache_source* source) {
  return guarded({link, source}, [&]() -> Result<> {
    if (!source->fatbin_archs.empty())
      return Error::invalid("a link is for one architecture, so it cannot take a source for a fatbin");
    link->parts.emplace_back(*source);
    return {};
  });
}

kcache_status kcache_link_add_program(kcache_link* link, const kcache_program* program) {
  return guarded({link, program}, [&]() -> Result<> {
    if (program->error) return *program->error;
    const CompileOutput& output = program->output;
    const Output kind = output_to_link(output);
    // Output and InputType use the same numbers for these kinds.
    const bool is_fatbin = !program->fatbin.empty();
    link->parts.emplace_back(LinkInput{is_fatbin ? InputType::fatbin : static_cast<InputType>(kind),
                                       file_name(program->name),
                                       Content::of(is_fatbin ? program->fatbin : output.code(kind))});
    link->lowered_names.insert(program->lowered_names.begin(), program->lowered_names.end());
    return {};
  });
}

kcache_status kcache_link_add_data(kcache_link* link, kcache_input type, const char* name, const void* data,
                                   size_t size) {
  return guarded({link}, [&]() -> Result<> {
    auto bytes = bytes_from(data, size);
    if (!bytes) return bytes.error();
    link->parts.emplace_back(
        LinkInput{static_cast<InputType>(type), name != nullptr ? name : "", Content::of(std::move(*bytes))});
    return {};
  });
}

kcache_status kcache_link_add_option(kcache_link* link, const char* option) {
  return kcache_source_add_option(settings_of(link), option);
}

kcache_status kcache_link_set_arch(kcache_link* link, const char* arch) {
  return kcache_source_set_arch(settings_of(link), arch);
}

kcache_status kcache_link_set_driver(kcache_link* link, const char* version) {
  return kcache_source_set_driver(settings_of(link), version);
}

kcache_status kcache_link_set_toolkit(kcache_link* link, const char* directory) {
  return kcache_source_set_toolkit(settings_of(link), directory);
}

kcache_status kcache_link_bypass_cache(kcache_link* link) {
  return kcache_source_bypass_cache(settings_of(link));
}

kcache_status kcache_link_emit(kcache_link* link, kcache_output output) {
  return kcache_source_emit(settings_of(link), output);
}
