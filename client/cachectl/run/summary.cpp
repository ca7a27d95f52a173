#include "client/cachectl/run/summary.hpp"

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {
namespace {

constexpr uint64_t millisecond_us = 1000;

uint64_t& count_of(const Event& event, RequestCounts& counts) {
  if (!event.code.empty() || event.outcome == name_of(Served::local)) return counts.bypassed;
  if (event.outcome == name_of(Served::hit)) return counts.hits;
  return event.outcome == name_of(Served::joined) ? counts.joined : counts.misses;
}

// A forked child may take back the same request a second time, so the counts must stop at zero.
void take_back(const Event& event, RequestCounts& counts) {
  if (event.outcome.empty()) return;
  uint64_t& count = count_of(event, counts);
  count -= std::min<uint64_t>(count, 1);
}

// Every release of NVRTC has this name for the header that it includes first.
bool has_nvrtc_inside(const std::string& path) {
  const auto bytes = read_file(path);
  return bytes && contains(*bytes, "__nv_nvrtc_builtin_header.h");
}

}  // namespace

RequestCounts& RequestCounts::operator+=(const RequestCounts& other) {
  hits += other.hits;
  misses += other.misses;
  joined += other.joined;
  bypassed += other.bypassed;
  return *this;
}

Summary::Summary(std::string_view events) {
  for_each_event(events, [&](const Event& event) { add(event); });
  for (const auto& [path, count] : std::exchange(static_compilers, {})) {
    if (has_nvrtc_inside(path)) static_compilers[printable(path)] = count;
  }
  for (const auto& [path, count] : static_compilers) cold_tools.insert(file_name(path));
  for (const auto& [compiler, count] : uncovered) cold_tools.insert(compiler);
  for (auto& [name, tool] : tools) {
    for (Wait& wait : tool.waits) {
      if (hits_by_key_[wait.key] <= 0) wait.compile_us = 0;
    }
  }
}

void Summary::add(const Event& event) {
  switch (event.kind) {
    case Event::Kind::request: return add_request(event);
    case Event::Kind::retraction: return add_retraction(event);
    case Event::Kind::amendment: return add_amendment(event);
    case Event::Kind::put: return add_put(event);
    case Event::Kind::slice: return add_wait(event);
    case Event::Kind::note: notes.insert(printable(event.cause)); break;
    case Event::Kind::compiling: cold_tools.insert(printable(event.tool)); break;
    case Event::Kind::unwatched: unwatched_tools.insert(printable(event.tool)); break;
    case Event::Kind::building: building_processes_.insert(event.process); break;
    case Event::Kind::uncovered:
      if (!building_processes_.contains(event.process)) ++uncovered[printable(event.tool)];
      break;
    case Event::Kind::asked_for_date:
      if (!building_processes_.contains(event.process)) ++static_compilers[event.name];
      break;
    case Event::Kind::read:
    case Event::Kind::wrote: break;
  }
}

void Summary::add_request(const Event& event) {
  OfTool& tool = tools[printable(event.tool)];
  const std::string name = printable(event.name);
  ++count_of(event, tool.counts);
  if (event.is_supplied) ++count_of(event, tool.names[name]);
  if (!event.is_get && event.outcome != name_of(Served::hit)) cold_tools.insert(printable(event.tool));
  if (!event.code.empty()) {
    ++bypasses[{event.code, printable(event.cause)}];
  } else if (event.outcome == name_of(Served::hit)) {
    ++hits_by_key_[event.key];
    if (event.is_supplied) tool.names_by_key[event.key] = name;
  } else if (event.outcome == name_of(Served::compiled) && !event.key.empty()) {
    tool.new_keys.insert(event.key);
  }
  if (event.has_temporary_name && temporary_names++ == 0) first_temporary_name = name;
  add_difference(event);
}

// A hook knows no key, and means the last request of its thread. With no outcome, that request still counts,
// and only the time that it has saved does not.
void Summary::add_retraction(const Event& event) {
  OfTool& tool = tools[printable(event.tool)];
  take_back(event, tool.counts);
  if (!event.key.empty()) {
    if (event.outcome == name_of(Served::hit)) --hits_by_key_[event.key];
    return;
  }
  Wait* last = last_wait_of_thread(event);
  if (last == nullptr) return;
  last->compile_us = 0;
  if (const auto name = tool.names_by_key.find(last->key); name != tool.names_by_key.end())
    take_back(event, tool.names[name->second]);
}

void Summary::add_amendment(const Event& event) {
  Wait* last = last_wait_of_thread(event);
  if (last == nullptr) return;
  last->end_us += event.duration_us;
  last->slots = event.slots;
  if (event.saved_ms > 0) last->compile_us = event.saved_ms * millisecond_us;
}

Wait* Summary::last_wait_of_thread(const Event& event) {
  std::vector<Wait>& waits = tools[printable(event.tool)].waits;
  const auto last = std::find_if(waits.rbegin(), waits.rend(), [&](const Wait& wait) {
    return wait.process == event.process && wait.thread == event.thread;
  });
  return last != waits.rend() ? &*last : nullptr;
}

void Summary::add_put(const Event& event) {
  OfTool& tool = tools[printable(event.tool)];
  cold_tools.insert(printable(event.tool));
  if (!event.key.empty()) tool.new_keys.insert(event.key);
  // A cause for which requests have been bypassed is shown already.
  if (!event.code.empty() && !bypasses.contains({event.code, printable(event.cause)}))
    notes.insert(printable("a result of " + event.tool + " was not stored: " + event.cause));
  add_difference(event);
  add_wait(event);
}

void Summary::add_difference(const Event& event) {
  if (event.difference.empty()) return;
  const std::string what = (event.name.empty() ? "" : event.name + ", ") + "key " + event.short_key();
  differences.emplace(printable(event.tool), printable(what + ", in " + event.difference));
}

void Summary::add_wait(const Event& event) {
  if (event.duration_us == 0) return;
  tools[printable(event.tool)].waits.push_back(
      {event.process, event.thread, event.start_us, event.start_us + event.duration_us, event.key,
       event.saved_ms * millisecond_us, event.slots, event.is_supplied});
}

RequestCounts Summary::counts() const {
  RequestCounts all;
  for (const auto& [name, tool] : tools) all += tool.counts;
  return all;
}

std::vector<Wait> Summary::all_waits() const {
  std::vector<Wait> all;
  for (const auto& [name, tool] : tools) all.insert(all.end(), tool.waits.begin(), tool.waits.end());
  return all;
}

uint64_t Summary::waited_milliseconds() const {
  return waited_us(all_waits()) / millisecond_us;
}

uint64_t Summary::saved_milliseconds() const {
  return saved_us(all_waits()) / millisecond_us;
}

}  // namespace kcache::core
