#include "client/process/event.hpp"

#include <algorithm>
#include <charconv>
#include <memory>

#include "client/process/fork_safety.hpp"
#include "client/process/process_context.hpp"
#include "client/process/temporary_paths.hpp"
#include "common/base/text.hpp"
#include "common/files/path_map.hpp"
#include "common/os/descriptor.hpp"
#include "common/tools/tool.hpp"

namespace kcache::core {
namespace {

// These are in the order of Event::Kind.
constexpr std::string_view kind_names[] = {"request",   "retraction", "amendment",     "slice",     "note",
                                           "compiling", "unwatched",  "building",      "uncovered", "read",
                                           "wrote",     "put",        "asked_for_date"};

template <typename Visit>
void visit_fields(Event& event, Visit visit) {
  visit("tool", event.tool);
  visit("name", event.name);
  visit("key", event.key);
  visit("outcome", event.outcome);
  visit("code", event.code);
  visit("cause", event.cause);
  visit("difference", event.difference);
  visit("has_failed", event.has_failed);
  visit("is_supplied", event.is_supplied);
  visit("is_get", event.is_get);
  visit("has_temporary_name", event.has_temporary_name);
  visit("saved_ms", event.saved_ms);
  visit("slots", event.slots);
  visit("process", event.process);
  visit("number", event.number);
  visit("start_us", event.start_us);
  visit("duration_us", event.duration_us);
  visit("thread", event.thread);
  visit("process_name", event.process_name);
  visit("thread_name", event.thread_name);
  visit("kernels", event.kernels);
  visit("spans", event.spans);
}

// Removes the text up to the next separator, with that separator, and returns it.
std::string_view take_until(char separator, std::string_view& text) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

void write_field(std::string& bytes, std::string_view member, std::string_view text) {
  if (!text.empty()) bytes.append(1, '\0').append(member).append("=").append(take_until('\0', text));
}

void write_field(std::string& bytes, std::string_view member, uint64_t number) {
  if (number != 0) write_field(bytes, member, std::to_string(number));
}

void write_field(std::string& bytes, std::string_view member, const Span& span) {
  const std::string times = std::to_string(span.start_us) + ' ' + std::to_string(span.duration_us);
  write_field(bytes, member, times + ' ' + span.name + '\n' + span.detail);
}

// A list is one field for each element.
template <typename T>
void write_field(std::string& bytes, std::string_view member, const std::vector<T>& values) {
  for (const T& value : values) write_field(bytes, member, value);
}

void read_field(std::string_view text, std::string& value) {
  value = text;
}

template <std::integral Number>
void read_field(std::string_view text, Number& value) {
  uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  value = static_cast<Number>(number);
}

void read_field(std::string_view text, Span& span) {
  read_field(take_until(' ', text), span.start_us);
  read_field(take_until(' ', text), span.duration_us);
  span.name = take_until('\n', text);
  span.detail = text;
}

template <typename T>
void read_field(std::string_view text, std::vector<T>& values) {
  read_field(text, values.emplace_back());
}

// Returns whether the key depends on a temporary name.
bool has_temporary_key(const Request& request, const CompileOutput& output) {
  if (!is_temporary_name(request.name) && !is_made_up_source(request.name)) return false;
  // The daemon keeps a program's real name if the program's symbols are named after it.
  const SourceRules* rules = request.tool->source_rules();
  if (rules != nullptr && rules->shows_real_name(output) && is_temporary_name(request.name)) return true;
  // Otherwise the compiler has seen that name only if its debug information has no stand-in.
  const auto has_stand_in = [](const std::string& code) { return contains(code, PathMap::stand_in_prefix); };
  return request.tool->has_exact_paths(request) && !has_stand_in(output.cubin) && !has_stand_in(output.ptx);
}

}  // namespace

Event Event::of(const Result<Compiled>& result) {
  Event event;
  if (result) {
    event.set_outcome(*result);
  } else {
    event.set_outcome(result.error());
    event.has_failed = true;
  }
  return event;
}

void Event::set_outcome(const Compiled& compiled) {
  if (compiled.bypass) set_outcome(*compiled.bypass);
  outcome = name_of(compiled.served);
  if (compiled.key) key = compiled.key->hex();
  difference = compiled.difference;
  has_failed = compiled.output.status != status_success;
  if (compiled.served == Served::hit) saved_ms = compiled.output.compile_ms;
}

void Event::set_outcome(const Error& error) {
  outcome = not_served;
  code = name_of(error.code);
  cause = error.message;
}

void Event::set_request(const Request& request, const Result<Compiled>& result) {
  tool = request.tool->name();
  name = request.tool->log_name(request);
  has_temporary_name =
      result && result->served == Served::compiled && has_temporary_key(request, result->output);
}

std::string Event::short_key() const {
  constexpr size_t shown_digits = 12;
  return key.substr(0, shown_digits);
}

const std::string& run_folder() {
  return once([] { return environment_value(run_folder_variable); });
}

bool is_run_traced() {
  return once([] { return !run_folder().empty() && is_switched_on(run_trace_variable); });
}

void report_to_run(Event event) {
  if (run_folder().empty()) return;
  constexpr size_t max_text_bytes = 512;
  for (std::string* text : {&event.name, &event.cause}) text->resize(std::min(text->size(), max_text_bytes));
  std::string bytes;
  write_field(bytes, "kind", kind_names[static_cast<size_t>(event.kind)]);
  visit_fields(event, [&](std::string_view member, const auto& value) { write_field(bytes, member, value); });
  try_append_to_file(run_folder() + run_events_file, bytes);
}

void for_each_event(std::string_view bytes, const std::function<void(Event&)>& take) {
  std::optional<Event> event;
  while (!bytes.empty()) {
    std::string_view text = take_until('\0', bytes);
    const std::string_view member = take_until('=', text);
    if (member == "kind") {
      if (event) take(*event);
      event.reset();
      if (const auto* name = std::ranges::find(kind_names, text); name != std::end(kind_names))
        event.emplace().kind = static_cast<Event::Kind>(name - std::begin(kind_names));
    } else if (event) {
      visit_fields(*event, [&](std::string_view known, auto& value) {
        if (known == member) read_field(text, value);
      });
    }
  }
  if (event) take(*event);
}

}  // namespace kcache::core
