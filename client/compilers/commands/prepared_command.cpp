#include "client/compilers/commands/prepared_command.hpp"

#include <sys/auxv.h>
#include <sys/stat.h>

#include <filesystem>

#include "client/compilers/commands/flags.hpp"
#include "client/process/process_context.hpp"
#include "client/process/program_output.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/files/file_observer.hpp"
#include "common/files/include_lines.hpp"
#include "common/request/build_request.hpp"

namespace kcache::core {
namespace {

// Compilers differ in what they do to a link or a device.
Result<> check_is_plain_file(const std::string& path) {
  struct stat status {};
  const bool is_plain = lstat(path.c_str(), &status) != 0 || S_ISREG(status.st_mode);
  if (is_plain && path != "-") return {};
  return not_cacheable("the output " + in_quotes(path) + " is not a plain file");
}

Result<> check_inputs(const Command& command) {
  // A miss holds several copies of its output in memory, and so large a link gains little from a hit.
  constexpr uint64_t max_linked_bytes = 512 * mebibyte;
  const FileSignature output = signature_of(command.output);
  uint64_t linked_bytes = 0;
  for (const Word& word : command.words) {
    if (word.kind != Word::Kind::source && word.kind != Word::Kind::linked) continue;
    const FileSignature input = signature_of(word.value);
    // GCC refuses such a command. The key lacks the output's name, so a hit would destroy the input.
    if (input == output && input != FileSignature())
      return not_cacheable("the output " + in_quotes(command.output) + " is also an input");
    if (word.kind == Word::Kind::linked && !contains(file_name(word.value), ".so"))
      linked_bytes += input.size;
  }
  if (linked_bytes <= max_linked_bytes) return {};
  return not_cacheable("the objects and archives to link have more than " + format_size(max_linked_bytes));
}

Result<> find_program(PreparedCommand& prepared) {
  std::error_code error;
  prepared.started_as =
      reinterpret_cast<const char*>(getauxval(AT_EXECFN));  // NOLINT(performance-no-int-to-ptr)
  prepared.program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (std::filesystem::canonical(prepared.started_as, error) == prepared.program) return {};
  return not_cacheable("the program that was started as " + prepared.tool +
                       " is another one, or /proc is missing");
}

Result<Command> parse_command(const PreparedCommand& prepared) {
  const std::vector<std::string> arguments(prepared.arguments.begin() + 1, prepared.arguments.end());
  if (prepared.is_host_compiler()) return parse_gcc_command(arguments);
  return prepared.tool == "nvcc" ? parse_nvcc_command(arguments) : parse_ptxas_command(arguments);
}

Result<> read_source(const std::string& path, PreparedCommand& prepared) {
  constexpr size_t max_headers = 64;
  std::vector<std::string>& headers = prepared.included.emplace_back();
  // PTX includes nothing, and may be too large to hold in memory.
  if (prepared.tool == "ptxas") {
    const Observation seen = FileObserver().observe(path, /*want_digest=*/true);
    prepared.source_digests.push_back(seen.digest);
    if (has_digest(seen.kind)) return {};
  } else if (const FileAnswer file = FileObserver().read(path); is_regular(file.kind)) {
    prepared.source_digests.push_back(content_digest(file.content));
    for (const IncludeLine& line : include_lines(file.content, max_headers)) headers.emplace_back(line.name);
    return {};
  }
  return not_cacheable("the source " + in_quotes(path) + " is not a readable file");
}

void hide_folders(PreparedCommand& prepared) {
  const bool shows_paths = prepared.command.has_line_information && prepared.paths == PathMode::automatic;
  // A toolkit is often reached through a link, such as /usr/local/cuda.
  if (!prepared.is_host_compiler() && !shows_paths) {
    std::error_code ignored;
    prepared.program_folder = std::filesystem::path(prepared.started_as).parent_path();
    prepared.resolved_program_folder = std::filesystem::canonical(prepared.program_folder, ignored);
  }
  // GCC and Clang put the source's name into every object.
  prepared.folders = HiddenFolders(prepared.command, {.program = prepared.program,
                                                      .program_folder = prepared.program_folder,
                                                      .hides_only_made_up_paths = shows_paths,
                                                      .hides_made_up_sources = prepared.tool == "nvcc"});
}

}  // namespace

Result<PreparedCommand> PreparedCommand::make(const std::string& tool, std::vector<std::string> arguments) {
  if (auto disabled = disabled_bypass()) return std::move(*disabled);
  PreparedCommand prepared;
  prepared.tool = tool;
  prepared.arguments = std::move(arguments);
  if (const auto found = find_program(prepared); !found) return found.error();
  auto parsed = parse_command(prepared);
  if (!parsed) return parsed.error();
  const Command& command = prepared.command = std::move(*parsed);

  for (const std::string& path : {command.output, command.dependency_file}) {
    if (const auto plain = check_is_plain_file(path); !plain) return plain.error();
  }
  if (const auto checked = check_inputs(command); !checked) return checked.error();
  for (const std::string& source : command.values_of(Word::Kind::source)) {
    if (const auto read = read_source(source, prepared); !read) return read.error();
  }
  if (command.is_for_native_arch) {
    auto archs = output_of({std::filesystem::path(prepared.program).replace_filename(device_query_program)});
    if (!archs) return not_cacheable("-arch=native finds no GPU");
    prepared.native_archs = std::move(*archs);
  }

  const auto mode = default_path_mode();
  if (!mode) return mode.error();
  // Two objects with one module id could not be linked together, so those of two folders never share an
  // entry. A precompiled header leads the compiler to the files that it was made of.
  const bool needs_exact = command.exports_module_id || command.is_precompiled_header ||
                           (command.records_paths && *mode == PathMode::automatic);
  prepared.paths = needs_exact ? PathMode::exact : *mode;
  prepared.keeps_file_times = *mode == PathMode::exact;
  if (prepared.paths != PathMode::exact) hide_folders(prepared);
  return prepared;
}

std::vector<std::string> PreparedCommand::hidden_words() const {
  std::vector<std::string> texts;
  for (const Word& word : command.words) {
    if (word.kind == Word::Kind::scheduling) continue;
    const bool is_only_a_place = word.kind == Word::Kind::output || word.kind == Word::Kind::options_file;
    if (is_only_a_place && paths != PathMode::exact) {
      texts.push_back(word.flag + "FILE");
    } else {
      texts.push_back(word.flag + (word.kind == Word::Kind::other ? word.value : folders.hide(word.value)));
    }
  }
  return texts;
}

std::string PreparedCommand::key() const {
  // Raise this number whenever an entry that was stored before could be wrong.
  constexpr uint64_t version = 2;
  Hasher hasher;
  hasher.field("version", version).field("paths", static_cast<uint64_t>(paths));
  hasher.field("name", folders.hide(arguments.front())).field("started as", folders.hide(started_as));
  hasher.field("program", program);
  if (!program_folder.empty()) hasher.field("program folder", resolved_program_folder);
  hasher.field("preloaded", preloaded_libraries()).field("native", native_archs);
  for (const std::string& word : hidden_words()) hasher.field("word", word);
  for (const std::string& text : command.option_texts) hasher.field("options", folders.hide(text));
  for (const std::string& folder : folders.layout()) hasher.field("folder", folder);
  for (const Digest& digest : source_digests) hasher.field("source", digest);
  if (command.shows_output_name()) hasher.field("target", folders.hide(command.output));
  if (paths == PathMode::exact) {
    Request place;
    set_working_directory(place);
    hasher.field("cwd", place.working_directory).field("pwd", place.pwd);
  }
  return std::string(hasher.finish().view());
}

PathList PreparedCommand::likely_probes() const {
  PathList probes;
  const auto add = [&](const std::string& path) {
    const std::string probe = folders.hide(path);
    const bool has_room = probes.packed().size() + probe.size() < max_likely_probe_bytes;
    if (has_room) probes.add(probe);
    return has_room;
  };
  for (const std::string& file : command.values_of(Word::Kind::linked)) {
    if (!contains(file_name(file), ".so")) add(file);
  }
  const std::vector<std::string> sources = command.values_of(Word::Kind::source);
  for (size_t index = 0; index < sources.size(); ++index) {
    std::vector<std::string> places = command.values_of(Word::Kind::folder);
    places.insert(places.begin(), std::filesystem::path(sources[index]).parent_path());
    for (const std::string& place : places) {
      for (const std::string& header : included[index]) {
        if (!add(std::filesystem::path(place) / header)) return probes;
      }
    }
  }
  return probes;
}

std::string PreparedCommand::name() const {
  // ptxas mostly gets temporary files, whose names would hide which entries are related.
  if (command.ignores_source_name) return "PTX";
  const std::vector<std::string> sources = command.values_of(Word::Kind::source);
  return file_name(sources.empty() ? command.output : sources.front());
}

std::string preloaded_libraries(const std::string& replacement) {
  std::string list;
  for (std::string library : pieces_of(environment_value("LD_PRELOAD"), ": ")) {
    const std::string name = file_name(library);
    if (name == "libkcache-preload.so" && !replacement.empty()) {
      library.replace(library.size() - name.size(), name.size(), replacement);
    } else if (name.starts_with("libkcache-")) {
      continue;
    }
    list.append(list.empty() ? "" : ":").append(library);
  }
  return list;
}

}  // namespace kcache::core
