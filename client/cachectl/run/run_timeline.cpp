#include "client/cachectl/run/run_timeline.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "client/cachectl/output/report.hpp"
#include "client/process/event.hpp"
#include "client/process/process_context.hpp"
#include "common/base/text.hpp"
#include "common/binary/cubin.hpp"
#include "common/tools/list/tool_list.hpp"

namespace kcache::core {
namespace {

// Returns the last event of each slice, in the order of their starts, and with times that count from the
// start of the job. A slice that has not ended lasts until the end of the job.
std::vector<Event> slices_of(const TracedJob& job, std::string_view events) {
  std::map<std::tuple<uint64_t, uint32_t, uint64_t>, Event> latest;
  for_each_event(events, [&](Event& event) {
    const std::tuple identity(event.start_us, event.process, event.number);
    if (event.kind == Event::Kind::slice) latest[identity] = std::move(event);
  });
  std::vector<Event> slices;
  for (auto& [identity, slice] : latest) {
    if (slice.outcome == name_of(Served::compiled) || slice.outcome == name_of(Served::missed))
      slice.outcome = "miss";
    if (slice.outcome == name_of(Served::local)) slice.outcome = "bypass";
    if (slice.outcome.empty()) {
      slice.outcome = "unfinished";
      slice.duration_us = job.end_us - std::min(slice.start_us, job.end_us);
    }
    slice.start_us -= std::min(slice.start_us, job.start_us);
    slices.push_back(std::move(slice));
  }
  return slices;
}

// A kernel's name stands in for a program name that tells a person nothing.
std::string title_of(const Event& slice) {
  const bool is_vague =
      is_made_up_name(slice.name) || slice.name.starts_with("/tmp/") || is_temporary_name(slice.name);
  if (is_vague && !slice.kernels.empty()) return slice.outcome + ": " + demangled(slice.kernels.front());
  return slice.outcome + ": " + (slice.name.empty() ? slice.tool : slice.name);
}

Json details_of(const Event& slice) {
  Json details{{"tool", slice.tool}, {"name", slice.name}, {"outcome", slice.outcome}};
  if (!slice.cause.empty()) details["reason"] = slice.cause;
  if (!slice.key.empty()) details["key"] = slice.key;
  if (slice.has_failed) details["failed"] = true;
  for (const std::string& kernel : slice.kernels) details["kernels"].push_back(demangled(kernel));
  return details;
}

// Perfetto drops a span that overlaps another on its track without lying inside it. This returns the spans
// with each parent before its children, and cuts each to fit its parent and the slice.
std::vector<Span> nested(std::vector<Span> spans, uint64_t slice_duration) {
  std::ranges::stable_sort(spans, [](const Span& left, const Span& right) {
    return std::tie(left.start_us, right.duration_us) < std::tie(right.start_us, left.duration_us);
  });
  std::vector<uint64_t> open_ends{slice_duration};
  for (Span& span : spans) {
    span.start_us = std::min(span.start_us, slice_duration);
    while (open_ends.size() > 1 && open_ends.back() <= span.start_us) open_ends.pop_back();
    span.duration_us = std::min(span.duration_us, open_ends.back() - span.start_us);
    open_ends.push_back(span.start_us + span.duration_us);
  }
  return spans;
}

// Turns slices into the events of a trace. A thread has one track, and further ones if it has several
// requests open at once. The daemon's fetches of files get a track beside that of their request, because they
// cut across the compiler's phases.
class TimelineWriter {
 public:
  void add_job(const TracedJob& job) {
    const auto self = static_cast<uint32_t>(getpid());
    name_process(self, "cachectl run");
    name_track({self, self}, "job");
    add_event({self, self}, "job", {job.program, "", 0, job.end_us - job.start_us}, 0, Json::object());
  }

  // Slices must come in the order of their starts.
  void add_slice(const Event& slice) {
    name_process(slice.process, slice.process_name);
    Lane& lane = take_lane(slice);
    add_event(lane.track, slice.tool, {title_of(slice), "", 0, slice.duration_us}, slice.start_us,
              details_of(slice));
    std::vector<Span> steps;
    std::vector<Span> fetches;
    for (const Span& span : slice.spans) (span.detail.empty() ? steps : fetches).push_back(span);
    for (const Span& step : nested(std::move(steps), slice.duration_us))
      add_event(lane.track, "step", step, slice.start_us, Json::object());
    if (!fetches.empty() && !lane.fetch_track)
      lane.fetch_track = make_track(slice.process, lane.name + ", file fetches");
    for (const Span& fetch : nested(std::move(fetches), slice.duration_us))
      add_event(*lane.fetch_track, "step", fetch, slice.start_us, {{"path", fetch.detail}});
  }

  std::string finish() {
    for (const auto& [process, name] : process_names_)
      append({{"ph", "M"}, {"name", "process_name"}, {"pid", process}, {"args", {{"name", name}}}});
    return "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n" + events_ + "\n]}\n";
  }

 private:
  struct Track {
    uint32_t process = 0;
    uint32_t thread = 0;
  };

  // A lane holds slices of one thread that do not overlap.
  struct Lane {
    Track track;
    std::string name;
    std::optional<Track> fetch_track = {};
    uint64_t busy_until_us = 0;
  };

  Lane& take_lane(const Event& slice) {
    std::vector<Lane>& lanes = lanes_[{slice.process, slice.thread}];
    if (lanes.empty()) {
      lanes.push_back(
          {{slice.process, slice.thread}, slice.thread_name + " " + std::to_string(slice.thread)});
      name_track(lanes.front().track, slice.thread_name);
    }
    const auto is_free = [&](const Lane& lane) { return lane.busy_until_us <= slice.start_us; };
    auto lane = std::ranges::find_if(lanes, is_free);
    if (lane == lanes.end()) {
      const std::string name = lanes.front().name + ", request " + std::to_string(lanes.size() + 1);
      lane = lanes.insert(lanes.end(), {make_track(slice.process, name), name});
    }
    lane->busy_until_us = slice.start_us + slice.duration_us;
    return *lane;
  }

  Track make_track(uint32_t process, const std::string& name) {
    const Track track{process, next_unused_thread_++};
    name_track(track, name);
    return track;
  }

  // A process that has called exec() keeps its last name.
  void name_process(uint32_t process, const std::string& name) { process_names_[process] = name; }

  void name_track(Track track, const std::string& name) {
    append({{"ph", "M"},
            {"name", "thread_name"},
            {"pid", track.process},
            {"tid", track.thread},
            {"args", {{"name", name}}}});
  }

  void add_event(Track track, const std::string& category, const Span& span, uint64_t origin_us,
                 Json details) {
    append({{"ph", "X"},
            {"name", span.name},
            {"cat", category},
            {"pid", track.process},
            {"tid", track.thread},
            {"ts", origin_us + span.start_us},
            {"dur", span.duration_us},
            {"args", std::move(details)}});
  }

  // A job can have millions of events, so they are kept as text. A byte that is not UTF-8 becomes U+FFFD.
  void append(const Json& event) {
    if (!events_.empty()) events_ += ",\n";
    events_ += event.dump(-1, ' ', true, Json::error_handler_t::replace);
  }

  std::string events_;
  std::map<uint32_t, std::string> process_names_;
  std::map<std::pair<uint32_t, uint32_t>, std::vector<Lane>> lanes_;
  // Linux gives no thread an id above 4,194,304.
  uint32_t next_unused_thread_ = 5'000'000;
};

}  // namespace

std::string timeline_text(const TracedJob& job, std::string_view events) {
  TimelineWriter writer;
  writer.add_job(job);
  for (const Event& slice : slices_of(job, events)) writer.add_slice(slice);
  return writer.finish();
}

}  // namespace kcache::core
