#include "client/cachectl/run/run_summary.hpp"

#include <algorithm>
#include <array>

#include "client/cachectl/run/miss_causes.hpp"
#include "common/base/units.hpp"

namespace kcache::core {
namespace {

// The text stays at about ten lines, however large the job. The JSON has everything.
constexpr size_t max_lines = 10;
constexpr size_t max_shown_names = 4;

uint64_t waited_milliseconds(const Summary::OfTool& tool) {
  return waited_us(tool.waits) / 1000;
}

bool has_requests(const RequestCounts& counts) {
  return counts.hits + counts.misses + counts.joined + counts.bypassed > 0;
}

Json with_counts(Json object, const RequestCounts& counts) {
  object.update({{"hits", counts.hits},
                 {"misses", counts.misses},
                 {"joined", counts.joined},
                 {"bypassed", counts.bypassed}});
  return object;
}

std::string text_of(const RequestCounts& counts) {
  return counted(counts.hits, "hit", "hits") + ", " + counted(counts.misses, "miss", "misses") + ", " +
         std::to_string(counts.joined) + " joined, " + std::to_string(counts.bypassed) + " bypassed";
}

std::string duration_text(uint64_t milliseconds) {
  return format_duration(std::chrono::milliseconds(milliseconds));
}

// The lines of one kind. It prints those with the most weight, and counts the others.
class Lines {
 public:
  Lines(std::string kind, size_t limit) : kind_(std::move(kind)), limit_(limit) {}

  void add(std::string text, uint64_t weight = 0) { lines_.emplace_back(weight, std::move(text)); }
  size_t shown() const { return std::min(lines_.size(), limit_); }
  void show_one_less() { limit_ = shown() - 1; }

  void print() {
    std::ranges::stable_sort(lines_, std::greater(), &Line::first);
    if (lines_.size() > limit_) {
      lines_[limit_ - 1].second +=
          "; --json has " + std::to_string(lines_.size() - limit_) + " more " + kind_;
      lines_.resize(limit_);
    }
    for (const auto& [weight, text] : lines_) print_note(text);
  }

 private:
  using Line = std::pair<uint64_t, std::string>;
  std::string kind_;
  size_t limit_;
  std::vector<Line> lines_;
};

struct Text {
  // The longest kind gives up lines until all fit. There are fewer kinds than `max_lines`, so each keeps one.
  void print() {
    const std::array kinds{&totals, &tools, &causes, &bypasses, &temporary_names, &differences, &notes};
    size_t count = 0;
    for (const Lines* kind : kinds) count += kind->shown();
    for (; count > max_lines; --count) std::ranges::max(kinds, {}, &Lines::shown)->show_one_less();
    for (Lines* kind : kinds) kind->print();
  }

  Lines totals{"", 1};
  Lines tools{"tools", 6};
  Lines causes{"causes", 3};
  Lines bypasses{"reasons", 3};
  Lines temporary_names{"", 1};
  Lines differences{"differences", 3};
  Lines notes{"notes", 3};
};

std::string line_of(const std::string& name, const Summary::OfTool& tool) {
  std::string line = "  " + name + ": " + text_of(tool.counts);
  size_t count = 0;
  for (const auto& [named, counts] : tool.names) {
    if (!named.empty() && ++count <= max_shown_names) line.append(count == 1 ? ", for " : ", ").append(named);
  }
  if (count > max_shown_names) line += " and " + std::to_string(count - max_shown_names) + " more";
  return line + "; waited " + duration_text(waited_milliseconds(tool));
}

std::string line_of(const MissCause& cause) {
  const std::string example = cause.name.empty() ? "" : (cause.count > 1 ? ", such as " : ", ") + cause.name;
  const std::string tools = cause.spans_tools ? cause.tool + " and others" : cause.tool;
  return "  " + counted(cause.count, "miss", "misses") + ": " + cause.message + " (" + tools + example + ")";
}

void describe_requests(const Summary& summary, Text& text) {
  text.totals.add(text_of(summary.counts()) + "; " + duration_text(summary.saved_milliseconds()) +
                  " of compiling saved, waited " + duration_text(summary.waited_milliseconds()));
  for (const auto& [name, tool] : summary.tools) {
    if (has_requests(tool.counts)) text.tools.add(line_of(name, tool), waited_milliseconds(tool));
  }
  for (const MissCause& cause : find_miss_causes(summary)) text.causes.add(line_of(cause));
  for (const auto& [reason, count] : summary.bypasses)
    text.bypasses.add("  " + std::to_string(count) + " bypassed: " + reason.second, count);
  if (summary.temporary_names == 0) return;
  text.temporary_names.add("  " + counted(summary.temporary_names, "miss has", "misses have") +
                           " a program name that looks temporary, such as " + summary.first_temporary_name +
                           ". The name is part of the key, so a run with another cannot hit. LTO-IR, "
                           "internal symbols, -G and exact paths need a fixed name");
}

void describe_what_is_not_covered(const Summary& summary, Lines& lines) {
  for (const auto& [path, count] : summary.static_compilers) {
    lines.add(
        path + " compiled " + counted(count, "time", "times") +
        " outside the cache, as it has NVRTC linked in. If it has a cache folder, name that with --keep");
  }
  for (const auto& [compiler, count] : summary.uncovered) {
    std::string why = " outside the cache, as it could not load libkcache.so.1";
    if (compiler == "Triton") {
      why = " outside the cache";
      if (summary.notes.empty()) why += ", as it does in a Python that runs with -S";
    } else if (compiler.starts_with("cuDNN")) {
      why = " outside the cache, through a private function of NVRTC. Add --keep ~/.nv/ComputeCache";
    }
    lines.add(std::string(compiler).append(" compiled ").append(counted(count, "time", "times")).append(why));
  }
  for (const std::string& note : summary.notes) lines.add(note, 1);
  for (const std::string& tool : summary.unwatched_tools)
    lines.add(tool + " works outside the cache. If it has a cache folder, name that with --keep", 1);
}

}  // namespace

Json summary_report(const Summary& summary) {
  Json report = with_counts(Json::object(), summary.counts());
  report["saved_milliseconds"] = summary.saved_milliseconds();
  report["waited_milliseconds"] = summary.waited_milliseconds();
  for (const char* list : {"tools", "miss_causes", "bypasses", "uncovered", "supplied", "differences"})
    report[list] = Json::array();
  for (const auto& [name, tool] : summary.tools) {
    if (!has_requests(tool.counts)) continue;
    report["tools"].push_back(
        with_counts({{"tool", name}, {"waited_milliseconds", waited_milliseconds(tool)}}, tool.counts));
    for (const auto& [named, counts] : tool.names)
      report["supplied"].push_back(with_counts({{"tool", name}, {"name", named}}, counts));
  }
  for (const MissCause& cause : find_miss_causes(summary)) {
    report["miss_causes"].push_back({{"what", cause.what},
                                     {"message", cause.message},
                                     {"count", cause.count},
                                     {"tool", cause.tool},
                                     {"name", cause.name},
                                     {"key", cause.key}});
  }
  for (const auto& [reason, count] : summary.bypasses)
    report["bypasses"].push_back({{"code", reason.first}, {"message", reason.second}, {"count", count}});
  for (const auto& [compiler, count] : summary.uncovered)
    report["uncovered"].push_back({{"compiler", compiler}, {"count", count}});
  for (const auto& [path, count] : summary.static_compilers)
    report["uncovered"].push_back({{"compiler", "NVRTC in " + path}, {"count", count}});
  for (const auto& [tool, text] : summary.differences)
    report["differences"].push_back({{"tool", tool}, {"message", text}});
  report["temporary_names"] = summary.temporary_names;
  report["notes"] = summary.notes;
  return report;
}

void print_summary(const Summary& summary) {
  Text text;
  if (has_requests(summary.counts())) {
    describe_requests(summary, text);
  } else if (summary.cold_tools.empty() && summary.unwatched_tools.empty()) {
    text.totals.add(
        "no NVRTC call was seen, nor any other compile. The program compiled nothing, has a warm cache of "
        "its own such as CuPy's or Triton's, could not load libkcache.so.1, or reached the toolkit through "
        "RTLD_DEEPBIND or another library's hook on dlsym");
  }
  for (const auto& [tool, difference] : summary.differences)
    text.differences.add(
        std::string(tool).append(": the new result differs from the stored one for ").append(difference));
  describe_what_is_not_covered(summary, text.notes);
  text.print();
}

void warn_of_hidden_compiles(const std::string& events, const std::string& work) {
  struct Use {
    std::string advice;
    std::set<std::string> read;
    std::set<std::string> written;
  };
  std::map<std::pair<std::string, std::string>, Use> uses;
  for_each_event(events, [&](const Event& event) {
    if (event.kind != Event::Kind::read && event.kind != Event::Kind::wrote) return;
    Use& use = uses[{event.tool, event.name}];
    use.advice = event.cause;
    (event.kind == Event::Kind::read ? use.read : use.written).insert(event.key);
  });
  for (auto& [cache, use] : uses) {
    // A file that the job itself has written comes from a compile that kcache has seen.
    for (const std::string& file : use.written) use.read.erase(file);
    if (use.read.empty()) continue;
    print_note("warning: the " + work + " lacks " + counted(use.read.size(), "kernel", "kernels") + " that " +
               cache.first + " took from its own cache in " + cache.second + ". " + use.advice);
  }
}

}  // namespace kcache::core
