#include "client/compilers/run_probes.hpp"

#include <elf.h>

#include <algorithm>
#include <filesystem>

#include "client/compilers/commands/flags.hpp"
#include "client/compilers/facts.hpp"
#include "client/compilers/paths_in_code.hpp"
#include "client/compilers/watching/preprocessing.hpp"
#include "client/compilers/watching/streams.hpp"
#include "client/process/process_context.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/binary/elf_file.hpp"
#include "common/files/file_observer.hpp"

namespace kcache::core {
namespace {

// The C library and the dynamic linker read these without getenv().
constexpr const char* unreported_variables[] = {"LD_AUDIT", "LANG",     "LANGUAGE",
                                                "LC_ALL",   "LC_CTYPE", "LC_MESSAGES"};

// ccache reads these without getenv(), to choose the real compiler.
constexpr const char* ccache_variables[] = {"CCACHE_CC", "CCACHE_COMPILER", "CCACHE_CONFIGPATH", "CCACHE_DIR",
                                            "CCACHE_PATH"};

// The dynamic linker also looks for libraries in these folders, below each that it is given.
constexpr const char* library_subfolders[] = {"glibc-hwcaps", "tls",      "x86_64",  "haswell",
                                              "xeon_phi",     "avx512_1", "aarch64", "atomics"};

// The first four have facts of their own or are in the key. The others change no output.
bool is_covered_elsewhere(const std::string& variable) {
  for (const char* name :
       {"PATH", "LD_LIBRARY_PATH", "PWD", "LD_PRELOAD", "TMPDIR", "TMP", "TEMP", "TZ", "MAKEFLAGS"}) {
    if (variable == name) return true;
  }
  return false;
}

bool shapes_only_messages(const std::string& variable) {
  for (const char* start :
       {"LANG", "LC_", "TERM", "COLORTERM", "COLUMNS", "GCC_COLORS", "GCC_URLS", "NO_COLOR"}) {
    if (variable.starts_with(start)) return true;
  }
  return false;
}

bool is_only_for_messages(const std::string& path) {
  return path.starts_with("/usr/lib/locale/") || path.starts_with("/usr/share/locale") ||
         contains(path, "/terminfo") || contains(path, "/.terminfo");
}

bool has_module_id(std::string_view names) {
  return contains(names, "_GLOBAL__N_") || contains(names, "_INTERNAL_");
}

// nvcc names what is in an unnamed namespace for a module id, which comes from the source's path. It gives
// such a kernel a global symbol all the same. Returns whether two copies of the object could be linked
// together but for those symbols. They cannot if it defines any other symbol that must be unique, so their
// ids can never meet.
bool needs_own_module_id(std::string_view output, bool is_library) {
  const auto object = ElfFile::read(output);
  if (!object || object->is_for_gpu) return false;
  // The symbols of two libraries meet when both are loaded.
  if (is_library) {
    return std::ranges::any_of(object->sections, [](const ElfFile::Section& section) {
      return section.name == ".dynstr" && has_module_id(section.bytes);
    });
  }
  bool shows_id = false;
  for (const ElfFile::Symbol& symbol : object->symbols) {
    if (!symbol.is_defined || symbol.binding == STB_LOCAL) continue;
    if (has_module_id(symbol.name)) {
      shows_id = true;
    } else if (symbol.binding == STB_GLOBAL) {
      return false;
    }
  }
  return shows_id;
}

// Collects the probes of one run. It is a local variable of fill_in_probes().
class ProbeCollector {
 public:
  ProbeCollector(const PreparedCommand& prepared, const FinishedRun& run, const RunOutputs& outputs)
      : prepared_(prepared), run_(run), outputs_(outputs) {
    Request place;
    set_working_directory(place);
    not_inputs_ = {prepared.command.output, prepared.command.dependency_file};
    working_directories_ = {place.working_directory, environment_value("PWD"), environment_value("OLDPWD")};
    for (const std::string& files : prepared.command.values_of(Word::Kind::options_file)) {
      for (std::string& file : pieces_of(files, ",")) option_files_.insert(std::move(file));
    }
    for (const Word& word : prepared.command.words) {
      if (is_flag(word, "-l")) libraries_.insert("lib" + word.value + ".so");
      if (word.kind == Word::Kind::linked) libraries_.insert(file_name(word.value));
    }
  }

  Result<> add_path(const std::string& path, const PathUse& use) {
    if (not_inputs_.contains(path) || (outputs_.printed.empty() && is_only_for_messages(path))) return {};
    if (add_as_library(path, use)) return {};
    const Observation now = observe(path, use);
    if (use.is_written) {
      // Clang writes a draft beside its output, and renames that.
      if (use.first.kind == FileKind::absent && now.kind == FileKind::absent) return {};
      return not_cacheable("the compiler also writes " + in_quotes(path));
    }
    if (!is_comparable(now) || path.starts_with("/.kcache/"))
      return not_cacheable(in_quotes(path) + " cannot be compared later");
    if (!is_as_first_seen(now, use)) return not_cacheable(in_quotes(path) + " changed during the compile");
    // Option files are in the key, with stand-ins for their folders. Every shell looks at its own folder,
    // and bash also at the previous one.
    const std::string hidden = prepared_.folders.hide(path);
    if (option_files_.contains(path) || (working_directories_.contains(path) && !use.is_listed)) return {};
    probes_[hidden] = now;
    add_facts_of_path(path, use, now);
    if (has_digest(now.kind) && !use.is_started) search_content(path, now);
    return {};
  }

  Result<> add_variable(const std::string& name) {
    if (is_covered_elsewhere(name) || (outputs_.printed.empty() && shapes_only_messages(name))) return {};
    const std::string value = environment_value(name.c_str());
    add_fact(Fact::variable, name);
    need_names_in(value);
    if (contains(value, "=native")) add_fact(Fact::processor);
    if (prepared_.tool != "nvcc") return {};
    need_home_for(value);
    // nvcc pastes some variables into its commands. Those of the dynamic linker are not checked,
    // because they may hold "$ORIGIN", which that linker expands itself.
    return name.starts_with("LD_") ? Result<>() : check_shell_leaves_alone(value, "the variable " + name);
  }

  Result<> add_intermediate_file(const std::string& path, const Descriptor& file) {
    if (prepared_.paths != PathMode::automatic) return {};
    std::string text;
    if (!read_to_end(file.get(), text))
      return system_failure("cannot read the compiler's intermediate file", errno);
    // __FILE_NAME__ leaves the folder out.
    for (const std::string& source : prepared_.folders.hidden_sources()) {
      if (contains(text, '"' + file_name(source))) need_names_in(source);
    }
    need_names_in(path.ends_with(".ptx") ? strings_in_ptx(text) : paths_in_preprocessed(text));
    return {};
  }

  // A folder's name can reach the code in any form, such as the operand of an instruction. Only the
  // preprocessed source shows that it has not, and only if the name is spelt there as it is on disk.
  void add_unseen_folders() {
    const bool preprocesses = prepared_.tool != "ptxas" && !prepared_.source_digests.empty();
    if (prepared_.paths != PathMode::automatic || !preprocesses) return;
    if (run_.record.renames_folders() || uses_precompiled_header_) return need_all_names();
    if (!has_preprocessed_source())
      return prepared_.is_host_compiler() ? need_names_of_read_files() : need_all_names();
    if (preprocessed_) need_names_in(paths_in_preprocessed(*preprocessed_));
  }

  void add_command_and_outputs() {
    for (const Word& word : prepared_.command.words) {
      if (word.kind == Word::Kind::other) need_names_in(word.value);
      if (prepared_.tool == "nvcc") need_home_for(word.value);
    }
    if (prepared_.command.is_for_this_processor || run_.record.is_for_this_processor())
      add_fact(Fact::processor);
    need_names_in(outputs_.dependencies);
    const std::string output_name = file_name(prepared_.command.output);
    if (prepared_.command.output_is_executable && contains(outputs_.output, output_name))
      add_fact(Fact::output_file_name);
    for (const char* name : library_subfolders) add_fact(Fact::loadable, name);
    // ccache takes the second compiler on the path, of which no other fact tells.
    if (run_.record.has_run_ccache()) {
      add_fact(Fact::variable, "PATH");
      for (const char* name : ccache_variables) add_fact(Fact::variable, name);
    }
    if (prepared_.tool == "nvcc" &&
        needs_own_module_id(outputs_.output, prepared_.command.output_is_executable))
      add_fact(Fact::place);
    if (prepared_.is_host_compiler()) add_recorded_directory();
    // __FILE__ puts a folder's name into the code. Portable paths accept that of another checkout.
    if (prepared_.paths != PathMode::portable) {
      need_names_in_code();
      if (contains(outputs_.output, ".target")) need_names_in(strings_in_ptx(outputs_.output));
    }
    for (const Printed& printed : outputs_.printed) {
      add_fact(Fact::merged_streams);
      add_fact(Fact::terminals);
      // Messages are cut and wrapped to the terminal's width, so the lengths of paths show.
      if (!describe_terminals().empty()) need_all_names();
      need_names_in(printed.text);
      if (contains(prepared_.folders.restore(printed.text), prepared_.command.output))
        add_fact(Fact::output_name);
    }
  }

  void fill_in(Supply& supply) const {
    for (const auto& [probe, seen] : probes_) {
      supply.probes.add(probe);
      supply.observations.push_back(seen);
    }
  }

 private:
  bool has_preprocessed_source() const {
    if (prepared_.is_host_compiler()) return preprocessed_.has_value();
    const auto is_preprocessed = [](const auto& file) { return file.first.ends_with(".ii"); };
    return std::ranges::any_of(run_.record.intermediate_files(), is_preprocessed);
  }

  // The daemon remembers the digest of a small library, which is quicker than reading its symbols for each
  // hit.
  bool add_as_library(const std::string& path, const PathUse& use) {
    if (!use.is_only_linked || use.is_written || use.has_changed ||
        use.first.signature.size < 64 * mebibyte || !libraries_.contains(file_name(path)))
      return false;
    const std::string probe = probe_for(Fact::library_interface, prepared_.folders.hide(path));
    const Observation seen = *observe_fact(probe, prepared_);
    if (!has_digest(seen.kind) || signature_of(path) != use.first.signature) return false;
    probes_[probe] = seen;
    return true;
  }

  Observation observe(const std::string& path, const PathUse& use) {
    const Observation now = observer_.observe(path, /*want_digest=*/false);
    if (now.kind != FileKind::regular) return now;
    if (const Digest* known = run_.record.known_digest(now.signature))
      return {FileKind::hashed, now.signature, *known};
    // One file has many paths, as the compilers look for their own files through "..".
    Observation& hashed = hashed_[{now.signature.device, now.signature.inode}];
    if (hashed.signature != now.signature && use.hashed.valid()) hashed = use.hashed.get();
    if (hashed.signature != now.signature) hashed = observer_.observe(path, /*want_digest=*/true);
    return hashed;
  }

  static bool is_as_first_seen(const Observation& now, const PathUse& use) {
    if (use.has_changed || now.signature != use.first.signature) return false;
    if (!is_regular(now.kind)) return now.kind == use.first.kind || use.first.kind == FileKind::regular;
    return !has_digest(use.first.kind) || now.digest == use.first.digest;
  }

  void add_facts_of_path(const std::string& path, const PathUse& use, const Observation& now) {
    const size_t slash = path.rfind('/');
    const std::string folder = slash == std::string::npos ? "." : path.substr(0, std::max<size_t>(slash, 1));
    const auto is_folder = [&](const std::string& entry) { return entry == folder || entry == folder + "/"; };
    if (std::ranges::any_of(search_path_, is_folder)) add_fact(Fact::program, file_name(path));
    if (contains(file_name(path), ".so")) add_fact(Fact::loadable, file_name(path));
    // The same path leads to a program in every checkout, as it is not from the command's folders. The key
    // says where the compiler's own folder leads.
    const bool is_own = !prepared_.program_folder.empty() && path.starts_with(prepared_.program_folder + "/");
    if (use.is_started && !is_own) need_names_in(path);
    const bool fills_line_information = prepared_.command.has_line_information && is_regular(now.kind);
    if (fills_line_information && !path.starts_with('/') && prepared_.paths == PathMode::automatic)
      add_fact(Fact::working_directory);
    if (use.is_listed) add_fact(Fact::folder_listing, path);
    if (prepared_.keeps_file_times && use.time_is_recorded && is_regular(now.kind))
      add_fact(Fact::modification_time, path);
    if (use.is_resolved && now.kind != FileKind::absent) {
      // One fact serves all plain files of a folder.
      std::error_code ignored;
      const bool is_plain = is_regular(now.kind) && !std::filesystem::is_symlink(path, ignored);
      add_fact(Fact::resolved_path, is_plain ? folder : path);
    }
  }

  void search_content(const std::string& path, const Observation& now) {
    // Larger files are programs and libraries.
    constexpr uint64_t max_searched_bytes = 16 * mebibyte;
    if (now.signature.size > max_searched_bytes ||
        !searched_.insert({now.signature.device, now.signature.inode}).second)
      return;
    const std::string content = observer_.read(path).content;
    if (content.starts_with("\177ELF")) return;
    // Clang refuses a precompiled header if the time of a file has changed since it was made.
    const bool has_header = uses_precompiled_header_ || prepared_.command.is_precompiled_header;
    if (has_header && prepared_.tool == "clang" && !content.starts_with("CPCH") && !is_compiled_source(path))
      add_fact(Fact::modification_time, path);
    // The compilers take default options from these.
    if ((path.ends_with(".cfg") || path.ends_with("specs")) && contains(content, "=native"))
      add_fact(Fact::processor);
    // An #include of an absolute path leads to the same file from every checkout.
    need_names_in(content);
    // GCC takes two copies of such a header for one only if their times are equal too.
    if (!contains(content, "pragma once")) return;
    const auto [first, is_new] = included_once_.try_emplace(now.digest, path);
    if (is_new) return;
    add_fact(Fact::modification_time, first->second);
    add_fact(Fact::modification_time, path);
  }

  bool is_compiled_source(const std::string& path) const {
    const Command& command = prepared_.command;
    return !command.is_precompiled_header &&
           std::ranges::count(command.values_of(Word::Kind::source), path) > 0;
  }

  // Line information may name another run's made-up folder. The strings of such device code are known from
  // its PTX, so only the host's part of the output is searched.
  void need_names_in_code() {
    if (!prepared_.command.has_line_information) return need_names_in(outputs_.output);
    if (!prepared_.command.output_is_for_host) return;
    const auto object = ElfFile::read(outputs_.output);
    if (!object) return need_all_names();
    for (const ElfFile::Section& section : object->sections) {
      if (section.name != ".nv_fatbin") need_names_in(section.bytes);
    }
  }

  // __FILE__ is the path by which GCC or Clang has opened a file.
  void need_names_of_read_files() {
    for (const auto& [path, use] : run_.record.paths()) {
      if (is_regular(use.first.kind) && !not_inputs_.contains(path)) need_names_in(path);
    }
  }

  // A spec file or a file of default options can ask for debug information, which names the working
  // directory.
  void add_recorded_directory() {
    if (prepared_.paths != PathMode::automatic || !contains(outputs_.output, ".debug_info")) return;
    const auto is_recorded = [&](const std::string& folder) {
      return !folder.empty() && contains(outputs_.output, folder + '\0');
    };
    if (std::ranges::any_of(working_directories_, is_recorded)) add_fact(Fact::working_directory);
  }

  void need_all_names() {
    for (const std::string& name : prepared_.folders.pairs()) need_names_in(name);
  }

  // Makes the entry hit only where the hidden folders that the text mentions have the same names.
  void need_names_in(std::string_view text) {
    for (const std::string& stand_in : prepared_.folders.mentioned_in(text))
      add_fact(Fact::real_name, stand_in);
  }

  // nvcc's shell replaces a tilde with the home folder, and does not call getenv() for that.
  void need_home_for(std::string_view text) {
    if (contains(text, "~")) add_fact(Fact::variable, "HOME");
  }

  void add_fact(Fact fact, const std::string& subject = "") {
    const std::string probe = probe_for(fact, prepared_.folders.hide(subject));
    if (!probes_.contains(probe)) probes_[probe] = *observe_fact(probe, prepared_);
  }

  using Inode = std::pair<uint64_t, uint64_t>;

  const PreparedCommand& prepared_;
  const FinishedRun& run_;
  const RunOutputs& outputs_;
  const bool uses_precompiled_header_ = run_.record.uses_precompiled_header();
  // This comes before any file is observed, so that one which changes meanwhile is noticed.
  const std::optional<std::string> preprocessed_ = preprocess_again(prepared_, run_.record);
  const std::vector<std::string> search_path_ = search_path();
  std::set<std::string> not_inputs_;
  std::set<std::string> working_directories_;
  std::set<std::string> option_files_;
  // These are the file names of the libraries that the command links to.
  std::set<std::string> libraries_;
  FileObserver observer_;
  std::map<Inode, Observation> hashed_;
  std::set<Inode> searched_;
  std::unordered_map<Digest, std::string, DigestHash> included_once_;
  // They are sorted, so that runs whose stages took turns in another order still give one list.
  std::map<std::string, Observation> probes_;
};

}  // namespace

Result<> fill_in_probes(const PreparedCommand& prepared, const FinishedRun& run, const RunOutputs& outputs,
                        Supply& supply) {
  const RunRecord& record = run.record;
  ProbeCollector collector(prepared, run, outputs);
  for (const auto& [path, use] : record.paths()) {
    if (auto added = collector.add_path(path, use); !added) return added;
  }
  std::set<std::string> variables = record.variables();
  variables.insert(std::begin(unreported_variables), std::end(unreported_variables));
  for (const std::string& name : variables) {
    if (auto added = collector.add_variable(name); !added) return added;
  }
  for (const auto& [path, file] : record.intermediate_files()) {
    if (auto added = collector.add_intermediate_file(path, file); !added) return added;
  }
  collector.add_unseen_folders();
  collector.add_command_and_outputs();
  collector.fill_in(supply);
  return {};
}

}  // namespace kcache::core
