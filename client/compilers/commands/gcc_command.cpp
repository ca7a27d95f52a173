// GCC and Clang share one syntax, and this file reads it for both.

#include <algorithm>
#include <filesystem>

#include "client/compilers/commands/flags.hpp"
#include "common/base/text.hpp"

namespace kcache::core {
namespace {

constexpr std::string_view gcc_compile_flags = "-c --compile";
constexpr std::string_view gcc_dependency_flags = "-MD -MMD";
constexpr std::string_view linker_dependency_flag = "-Wl,--dependency-file=";

// The value of each is the next argument, or the rest of the same one.
constexpr Flags gcc_value_flags[] = {
    {"-o -MF", Flags::Value::needed, Word::Kind::output},
    {"-MT -MQ", Flags::Value::needed, Word::Kind::dependency_target},
    {"-I -L -isystem -iquote -idirafter", Flags::Value::needed, Word::Kind::folder},
    {"-include-pch -include -imacros", Flags::Value::needed, Word::Kind::file},
    {"-D -U -l -x -B -z -isysroot --sysroot -target --param -Xlinker -Xassembler -Xclang",
     Flags::Value::needed},
};

constexpr std::string_view gcc_plain_flags =
    "-c --compile -shared -MD -MMD -MP -pipe -pthread -w -s -pg -ansi -pedantic -pedantic-errors -rdynamic "
    "-nostdinc -nostdinc++ -nostdlib -nostdlib++ -nodefaultlibs -nostartfiles -static-libgcc "
    "-static-libstdc++ -no-pie -no-canonical-prefixes -Qunused-arguments";
constexpr std::string_view gcc_flag_starts =
    "-O -W -m -g -std= --std= -stdlib= -rtlib= --target= --gcc-toolchain=";
// These start like known flags, but write further files or pass anything on.
constexpr std::string_view gcc_false_starts =
    "-mllvm -module -gen- -gcc- -gsplit -obj -Wp, -isystem-after -lazy";

// These are the starts of what may follow "-f" and "-fno-". A feature is missing if it writes further files,
// prints times, runs other code, or puts a path into the output in a form that cannot be searched for.
constexpr std::string_view gcc_features =
    "PIC PIE pic pie abi- aggressive-loop aligned- align- associative-math asynchronous-unwind-tables "
    "bracket-depth builtin canonical-system-headers caret-diagnostics cf-protection char8_t check-new "
    "color-diagnostics common concepts constexpr- coroutines cx- data-sections debug-prefix-map debug-types "
    "declspec delete-null-pointer-checks denormal-fp-math devirtualize diagnostics-color diagnostics-show- "
    "diagnostics-urls elide-constructors eliminate-unused error-limit exceptions excess-precision "
    "exec-charset fast-math fat-lto-objects file-prefix-map finite- float-store fp- freestanding "
    "function-sections gcse gnu gxx-exceptions cxx-exceptions honor- hosted ident if-conversion implicit- "
    "inline input-charset integrated-as ipa- jump-tables keep- lax-vector-conversions lifetime-dse "
    "limit-debug-info loop- lto macro-backtrace-limit macro-prefix-map math-errno max-errors merge- "
    "message-length ms-extensions non-call-exceptions omit-frame-pointer openmp operator-names "
    "optimize-sibling-calls pch-instantiate-templates peel-loops permissive plt predictive-commoning "
    "prefetch-loop-arrays random-seed reciprocal-math reorder- rounding-math rtti sanitize schedule-insns "
    "semantic-interposition short- signaling-nans signed- sized-deallocation slp-vectorize split- "
    "stack-check stack-clash-protection stack-protector standalone-debug strict- template- "
    "threadsafe-statics tls-model trapping-math trapv tree- trivial-auto-var-init unroll- "
    "unsafe-math-optimizations unsigned- unswitch-loops unwind-tables use-cxa-atexit use-ld "
    "use-linker-plugin var-tracking vect visibility wrapv zero-";

bool is_known_without_value(std::string_view argument) {
  if (argument.starts_with("-f")) {
    argument.remove_prefix(argument.starts_with("-fno-") ? 5 : 2);
    return starts_with_any(argument, gcc_features) && !argument.starts_with("openmp-targets");
  }
  return is_among(argument, gcc_plain_flags) || starts_with_any(argument, gcc_flag_starts);
}

// Reads the flag at `index`, and moves on if its value is the next argument.
std::optional<Word> read_gcc_flag(const std::vector<std::string>& arguments, size_t& index) {
  const std::string& argument = arguments[index];
  // Distributions pass macros in this way.
  const bool only_defines = starts_with_any(argument, "-Wp,-D -Wp,-U") && !contains(argument, ",-M");
  if (starts_with_any(argument, gcc_false_starts) && !only_defines) return std::nullopt;
  if (argument.starts_with(linker_dependency_flag)) {
    const std::string file = argument.substr(linker_dependency_flag.size());
    // A comma starts another of the linker's options, which the key would lack.
    if (contains(file, ",")) return std::nullopt;
    return Word{std::string(linker_dependency_flag), file, Word::Kind::output};
  }
  if (is_known_without_value(argument)) return Word{argument, ""};
  for (const Flags& flags : gcc_value_flags) {
    for (const std::string& name : pieces_of(flags.names, " ")) {
      if (!argument.starts_with(name)) continue;
      if (argument != name) return Word{name, argument.substr(name.size()), flags.kind};
      if (index + 1 == arguments.size()) return std::nullopt;
      return Word{name + " ", arguments[++index], flags.kind};
    }
  }
  return std::nullopt;
}

// The compilers put the arguments of an @file in its place first, even where a flag's value is due.
Result<> expand_files(const std::vector<std::string>& arguments, std::vector<std::string>& expanded,
                      Command& command) {
  for (const std::string& argument : arguments) {
    if (!argument.starts_with('@')) {
      expanded.push_back(argument);
      continue;
    }
    command.words.push_back({"@", argument.substr(1), Word::Kind::options_file});
    const auto more = read_option_file(argument.substr(1), command);
    if (!more) return more.error();
    if (auto done = expand_files(*more, expanded, command); !done) return done;
  }
  return {};
}

// `language` is the value of the last -x.
Result<Word> read_input(const std::string& path, const std::string& language, Command& command) {
  if (path == "-") return not_cacheable("the source comes from standard input");
  const std::string extension = std::filesystem::path(path).extension();
  if (language != "none") {
    if (!is_among(language, "c c++ c-header c++-header"))
      return not_cacheable("kcache does not cache the language " + in_quotes(language));
    command.is_precompiled_header = language.ends_with("-header");
  } else if (is_among(extension, ".o .obj .lo .a .so") || contains(file_name(path), ".so.")) {
    return Word{"", path, Word::Kind::linked};
  } else if (!is_among(extension, ".c .cc .cp .cpp .cxx .c++ .C .CPP")) {
    return not_cacheable("the source " + in_quotes(path) + " is neither C nor C++");
  }
  return Word{"", path, Word::Kind::source};
}

Result<> note_gcc_word(const Word& word, Command& command) {
  if (is_flag(word, "-Xclang") && !is_among(word.value, "-fopenmp -fno-pch-timestamp -fno-validate-pch"))
    return not_cacheable("kcache does not cache the flag " + in_quotes(word.flag + word.value));
  if (is_flag(word, "-o")) command.output = word.value;
  const std::string whole = word.flag + word.value;
  if (word.kind != Word::Kind::other) return {};
  if (means_this_processor(whole)) command.is_for_this_processor = true;
  const bool is_for_assembler = starts_with_any(whole, "-Wa, -Xassembler");
  if (whole.starts_with("-g") ? whole != "-g0" : is_for_assembler && contains(whole, "-g"))
    command.records_paths = true;
  // Such an object has compressed paths, and names that must not meet those of another in a link.
  if (whole.starts_with("-flto")) command.exports_module_id = true;
  return {};
}

// A wrong guess does no harm here: a run that writes other files than these is not stored.
Result<> name_gcc_outputs(Command& command) {
  const std::vector<std::string> sources = command.values_of(Word::Kind::source);
  const bool has_one_input = sources.size() == 1 && command.values_of(Word::Kind::linked).empty();
  if (command.is_precompiled_header || last_flag(command, gcc_compile_flags) != nullptr) {
    if (!has_one_input) return not_cacheable("the compiler does not compile exactly one source");
    command.output_is_for_host = !command.is_precompiled_header;
    if (command.output.empty() && command.is_precompiled_header) command.output = sources.front() + ".gch";
    if (command.output.empty())
      command.output = std::filesystem::path(sources.front()).filename().replace_extension(".o");
  } else {
    if (last_flag(command, "-shared") == nullptr)
      return not_cacheable("the compiler links a program, and of links only -shared is cached");
    if (command.output.empty()) command.output = "a.out";
    command.output_is_for_host = command.output_is_executable = true;
  }
  if (last_flag(command, gcc_dependency_flags) != nullptr) {
    name_dependency_file(last_flag(command, "-MF"), command);
  } else if (const Word* named = last_flag(command, "-Wl,--dependency-file")) {
    command.dependency_file = named->value;
  }
  return {};
}

}  // namespace

Result<Command> parse_gcc_command(const std::vector<std::string>& arguments) {
  for (const std::string variable : {"DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "CCC_OVERRIDE_OPTIONS"}) {
    if (std::getenv(variable.c_str()) != nullptr)
      return not_cacheable(variable + " is set, which the compiler reads");
  }
  Command command;
  std::vector<std::string> all;
  if (const auto expanded = expand_files(arguments, all, command); !expanded) return expanded.error();
  std::string language = "none";
  for (size_t index = 0; index < all.size(); ++index) {
    if (all[index] == "-" || !all[index].starts_with('-')) {
      const auto input = read_input(all[index], language, command);
      if (!input) return input.error();
      command.words.push_back(*input);
      continue;
    }
    const std::optional<Word> word = read_gcc_flag(all, index);
    if (!word) return not_cacheable("kcache does not cache the flag " + in_quotes(all[index]));
    if (const auto noted = note_gcc_word(*word, command); !noted) return noted.error();
    if (is_flag(*word, "-x")) language = word->value;
    command.words.push_back(*word);
  }
  if (const auto named = name_gcc_outputs(command); !named) return named.error();
  return command;
}

std::vector<std::string> preprocessing_arguments(const Command& command) {
  std::vector<std::string> arguments{"-E", "-w"};
  for (const Word& word : command.words) {
    using enum Word::Kind;
    const bool is_read =
        word.kind == other || word.kind == source || word.kind == folder || word.kind == file;
    if (!is_read || is_flag(word, "-c --compile -MD -MMD -MP")) continue;
    if (word.flag.ends_with(' ')) {
      arguments.insert(arguments.end(), {std::string(trimmed(word.flag)), word.value});
    } else {
      arguments.push_back(word.flag + word.value);
    }
  }
  return arguments;
}

}  // namespace kcache::core
