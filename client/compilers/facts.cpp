#include "client/compilers/facts.hpp"

#include <unistd.h>

#include <filesystem>
#include <set>

#include "client/compilers/library_interface.hpp"
#include "client/compilers/processor.hpp"
#include "client/compilers/watching/streams.hpp"
#include "client/process/process_context.hpp"
#include "common/base/record.hpp"
#include "common/base/text.hpp"
#include "common/files/file_observer.hpp"
#include "common/os/separated_list.hpp"

namespace kcache::core {
namespace {

struct FactKind {
  std::string_view start;
  const char* words;
};

// The order is that of Fact. Stored entries have these starts in their probes, so they never change.
constexpr FactKind fact_kinds[] = {
    {"/.kcache/variable:", "the variable "},
    {"/.kcache/program:", "the place on PATH of "},
    {"/.kcache/resolved:", "the resolved path of "},
    {"/.kcache/time:", "the modification time of "},
    {"/.kcache/listing:", "the list of files in "},
    {"/.kcache/name:", "the name of "},
    {"/.kcache/output:", "the name of the output"},
    {"/.kcache/streams:", "whether standard output and standard error are one file"},
    {"/.kcache/place:", "the place of the source or the object, which its module id needs,"},
    {"/.kcache/terminals:", "the terminal that messages go to"},
    {"/.kcache/processor:", "the processor that -march=native stands for"},
    {"/.kcache/output-file:", "the file name of the output"},
    {"/.kcache/directory:", "the working directory"},
    {"/.kcache/interface:", "the list of symbols in "},
    {"/.kcache/loadable:", "the place on LD_LIBRARY_PATH of "},
};

std::optional<std::string> listing_of(const std::string& folder) {
  std::error_code error;
  std::set<std::string> names;
  for (std::filesystem::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error))
    names.insert(file->path().filename());
  if (error) return std::nullopt;
  std::string listing;
  for (const std::string& name : names) listing.append(name).append("/");
  return listing;
}

std::string place_of(const Command& command) {
  Request place;
  set_working_directory(place);
  return encode_record(command.values_of(Word::Kind::source)) + place.working_directory + '\0' +
         command.output;
}

std::string hidden_working_directory(const HiddenFolders& folders) {
  Request place;
  set_working_directory(place);
  return folders.hide(place.working_directory) + '\0' + folders.hide(place.pwd);
}

std::string folders_that_could_load(const std::string& name) {
  const std::string list = environment_value("LD_LIBRARY_PATH");
  std::string found;
  if (list.empty()) return found;
  for (const std::string& folder : split_at(list, ":;")) {
    // The dynamic linker expands "$ORIGIN" and the like for each program.
    if (contains(folder, "$") || access((std::filesystem::path(folder) / name).c_str(), F_OK) == 0)
      found.append(folder).append(":");
  }
  return found;
}

// Returns nothing if there is no such thing.
std::optional<std::string> value_of(Fact fact, const std::string& subject, const PreparedCommand& prepared) {
  switch (fact) {
    case Fact::variable: {
      const char* value = std::getenv(subject.c_str());
      return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
    }
    case Fact::program: {
      const auto found = find_on_path(subject);
      return found ? prepared.folders.hide(*found) : found;
    }
    case Fact::resolved_path: {
      std::error_code ignored;
      return prepared.folders.hide(std::filesystem::canonical(subject, ignored).string());
    }
    case Fact::modification_time: return std::to_string(signature_of(subject).mtime_seconds());
    case Fact::folder_listing: return listing_of(subject);
    case Fact::real_name: return subject;
    case Fact::output_name: return prepared.command.output;
    case Fact::merged_streams: return are_streams_merged() ? "merged" : "apart";
    case Fact::place: return place_of(prepared.command);
    case Fact::terminals: return describe_terminals();
    case Fact::processor: return describe_processor();
    case Fact::output_file_name: return file_name(prepared.command.output);
    case Fact::working_directory: return hidden_working_directory(prepared.folders);
    case Fact::loadable: return folders_that_could_load(subject);
    case Fact::library_interface: return interface_of_library(subject);
  }
  return std::nullopt;
}

}  // namespace

std::string probe_for(Fact fact, std::string_view subject) {
  return std::string(fact_kinds[static_cast<size_t>(fact)].start).append(subject);
}

std::optional<Observation> observe_fact(std::string_view probe, const PreparedCommand& prepared) {
  if (!probe.starts_with("/.kcache/")) return std::nullopt;
  for (const FactKind& kind : fact_kinds) {
    if (!probe.starts_with(kind.start)) continue;
    const std::string subject = prepared.folders.restore(probe.substr(kind.start.size()));
    const auto value = value_of(static_cast<Fact>(&kind - fact_kinds), subject, prepared);
    // The daemon remembers no digest of an unsettled file, and so asks for a fact each time.
    return value ? Observation{FileKind::unsettled, {}, content_digest(*value)}
                 : Observation{FileKind::absent, {}, {}};
  }
  return std::nullopt;
}

std::vector<Observation> observe_probes(const PathList& probes, bool want_digests,
                                        const PreparedCommand& prepared) {
  FileObserver observer;
  std::vector<Observation> report;
  for (const std::string_view probe : probes) {
    const std::optional<Observation> fact = observe_fact(probe, prepared);
    report.push_back(fact ? *fact : observer.observe(prepared.folders.restore(probe), want_digests));
  }
  return report;
}

std::vector<std::string> names_of_facts() {
  std::vector<std::string> names;
  for (const FactKind& kind : fact_kinds) names.insert(names.end(), {std::string(kind.start), kind.words});
  return names;
}

}  // namespace kcache::core
