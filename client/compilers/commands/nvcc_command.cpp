#include <algorithm>
#include <filesystem>

#include "client/compilers/commands/flags.hpp"
#include "common/base/text.hpp"

namespace kcache::core {
namespace {

// These flags choose what nvcc makes. Each has the extension of the output that it writes without -o.
constexpr std::pair<std::string_view, const char*> nvcc_modes[] = {
    {"--compile -c --device-c -dc --device-w -dw", ".o"},
    {"--cubin -cubin", ".cubin"},
    {"--ptx -ptx", ".ptx"},
    {"--fatbin -fatbin", ".fatbin"},
    {"--ltoir -ltoir", ".ltoir"},
    {"--optix-ir -optix-ir", ".optixir"},
    {"--tilebc -tilebc", ".tilebc"},
    {"--tilecubin -tilecubin", ".tile.cubin"},
    {"--tilefatbin -tilefatbin", ".tile.fatbin"},
};
constexpr std::string_view shared_flags = "--shared -shared";
constexpr std::string_view dependency_flags =
    "--generate-dependencies-with-compile -MD --generate-nonsystem-dependencies-with-compile -MMD";
constexpr std::string_view dependency_file_flags = "--dependency-output -MF";
constexpr std::string_view nvcc_output_flags = "--output-file -o";
constexpr std::string_view output_folder_flags = "--output-directory -odir";
constexpr std::string_view intermediates_flags = "--objdir-as-tempdir -objtemp";
constexpr std::string_view thread_flags = "--threads -t";
constexpr std::string_view line_flags = "--generate-line-info -lineinfo --source-in-ptx -src-in-ptx";
// OptiX-IR and Tile IR count as debug information, because they cannot be searched for a folder's name.
constexpr std::string_view debug_flags =
    "--debug -g --device-debug -G --profile -pg --optix-ir -optix-ir --enable-tile -enable-tile --tile-only "
    "-tile-only --tilebc -tilebc --tilecubin -tilecubin --tilefatbin -tilefatbin";
constexpr std::string_view relocatable_flags =
    "--device-c -dc --dlink-time-opt -dlto --lto -lto --gen-opt-lto -gen-opt-lto --ltoir -ltoir "
    "--extensible-whole-program -ewp";
constexpr std::string_view host_flags = "--compiler-options -Xcompiler";

// A flag is missing here if it writes further files, prints the names of temporary ones, or runs the output.
constexpr Flags nvcc_flags[] = {
    {nvcc_modes[0].first},
    {nvcc_modes[1].first},
    {nvcc_modes[2].first},
    {nvcc_modes[3].first},
    {shared_flags},
    {intermediates_flags},
    {line_flags},
    {dependency_flags},
    {debug_flags},
    {relocatable_flags},
    {"--generate-dependency-targets -MP --allow-unsupported-compiler -allow-unsupported-compiler "
     "--no-exceptions -noeh --no-host-device-initializer-list -nohdinitlist --no-host-device-move-forward "
     "-nohdmoveforward --expt-relaxed-constexpr -expt-relaxed-constexpr --extended-lambda -extended-lambda "
     "--expt-extended-lambda -expt-extended-lambda --m64 -m64 --forward-unknown-to-host-compiler "
     "-forward-unknown-to-host-compiler --forward-unknown-to-host-linker -forward-unknown-to-host-linker "
     "--forward-unknown-opts -forward-unknown-opts --use_fast_math -use_fast_math "
     "--extra-device-vectorization -extra-device-vectorization --disable-warnings -w --keep-device-functions "
     "-keep-device-functions --restrict -restrict --Wreorder -Wreorder --Wdefault-stream-launch "
     "-Wdefault-stream-launch --Wmissing-launch-bounds -Wmissing-launch-bounds --Wext-lambda-captures-this "
     "-Wext-lambda-captures-this --Wno-deprecated-declarations -Wno-deprecated-declarations "
     "--Wno-deprecated-gpu-targets -Wno-deprecated-gpu-targets --resource-usage -res-usage --no-compress "
     "-no-compress --display-error-number -err-no --no-display-error-number -no-err-no --no-device-link "
     "-nodlink --simt-only -simt-only --Wconversion -Wconversion --no-align-double --concat -concat --utf-8 "
     "-utf-8 --compile-as-tools-patch -astoolspatch --relocatable-ptx -reloc-ptx --skip-ptx-semantics-check "
     "-skip-ptx-semantics-check --safety-compatibility -safety-compat --dont-use-profile -noprof"},
    {"--jobserver -jobserver", Flags::Value::none, Word::Kind::scheduling},
    {thread_flags, Flags::Value::needed, Word::Kind::scheduling},
    {output_folder_flags, Flags::Value::needed, Word::Kind::folder},
    {nvcc_output_flags, Flags::Value::needed, Word::Kind::output},
    {dependency_file_flags, Flags::Value::needed, Word::Kind::output},
    {"--dependency-target-name -MT", Flags::Value::needed, Word::Kind::dependency_target},
    {"--include-path -I --system-include -isystem", Flags::Value::needed, Word::Kind::folder},
    {"--pre-include -include", Flags::Value::needed, Word::Kind::file},
    {"--options-file -optf", Flags::Value::needed, Word::Kind::options_file},
    {host_flags, Flags::Value::needed},
    {"--define-macro -D --undefine-macro -U --library -l --library-path -L --compiler-bindir -ccbin --cudart "
     "-cudart --cudadevrt -cudadevrt --libdevice-directory -ldir --target-directory -target-dir "
     "--optimization-info -opt-info --optimize -O --Ofast-compile -Ofc --dopt -dopt "
     "--ftemplate-backtrace-limit -ftemplate-backtrace-limit --ftemplate-depth -ftemplate-depth --x -x --std "
     "-std --machine -m --linker-options -Xlinker --ptxas-options -Xptxas --nvlink-options -Xnvlink -Xcudafe "
     "-Xfatbin --static-global-template-stub -static-global-template-stub "
     "--device-entity-has-hidden-visibility -device-entity-has-hidden-visibility "
     "--split-compile -split-compile --gpu-architecture -arch --gpu-code -code --generate-code -gencode "
     "--relocatable-device-code -rdc --entries -e --maxrregcount -maxrregcount --ftz -ftz --prec-div "
     "-prec-div "
     "--prec-sqrt -prec-sqrt --fmad -fmad --default-stream -default-stream --Werror -Werror --diag-error "
     "-diag-error --diag-suppress -diag-suppress --diag-warn -diag-warn --brief-diagnostics -brief-diag "
     "--jump-table-density -jtd --device-stack-protector -device-stack-protector --compress-mode "
     "-compress-mode --frandom-seed -frandom-seed --split-compile-extended -split-compile-extended "
     "--tile-preview -tile-preview --tileiras-options -Xtileiras --stdlib -stdlib --apply-controls "
     "-apply-controls --fmax-errors -fmax-errors --fdevice-sanitize -fdevice-sanitize --sanitize -sanitize",
     Flags::Value::needed},
};

// CMake has nvcc forward such flags to the host compiler. Without that, nvcc fails, and nothing is stored.
bool is_host_flag(std::string_view argument) {
  if (argument.starts_with("-fdevice")) return false;
  return starts_with_any(argument, "-f -W -m -g -pedantic --sysroot=") ||
         is_among(argument, "-pthread -pipe -rdynamic");
}

Result<> note_host_options(const std::string& options, Command& command) {
  for (const std::string& option : pieces_of(options, ", \t\"'")) {
    if (option.starts_with('@') || option.starts_with("-specs"))
      return not_cacheable("kcache does not cache the host compiler's option " + in_quotes(option));
    if (means_this_processor(option)) command.is_for_this_processor = true;
    for (const char* start : {"-g", "-flto", "-fprofile", "-fauto-profile", "-frecord", "--coverage"}) {
      if (option.starts_with(start)) command.records_paths = true;
    }
  }
  return {};
}

Result<> note_word(const Word& word, Command& command) {
  if (auto plain = check_shell_leaves_alone(word.value, in_quotes(word.flag + word.value)); !plain)
    return plain;
  if (is_flag(word, nvcc_output_flags)) command.output = word.value;
  if (is_flag(word, thread_flags) && !all_digits(word.value))
    return not_cacheable("the number of threads " + in_quotes(word.value) + " is not a number");
  if (is_flag(word, intermediates_flags)) command.has_intermediates_beside_output = true;
  if (is_flag(word, line_flags)) command.has_line_information = true;
  if (is_flag(word, debug_flags)) command.records_paths = true;
  // With debug information, ptxas records its command line, which names the output.
  if (is_flag(word, "--ptxas-options -Xptxas")) {
    for (const std::string& option : pieces_of(word.value, ", \t\"'"))
      command.records_paths |= option == "-g" || option == "--device-debug";
  }
  const bool is_relocatable = is_flag(word, "--relocatable-device-code -rdc") && word.value != "false";
  const bool is_lto = is_flag(word, "--gpu-architecture -arch --gpu-code -code --generate-code -gencode") &&
                      contains(word.value, "lto_");
  if (is_relocatable || is_lto || is_flag(word, relocatable_flags)) command.exports_module_id = true;
  if (is_flag(word, "--gpu-architecture -arch") && word.value == "native") command.is_for_native_arch = true;
  if (is_flag(word, "--compiler-bindir -ccbin")) command.host_compiler = word.value;
  const bool is_forwarded = word.flag.empty() && word.kind == Word::Kind::other;
  if (is_forwarded || is_flag(word, host_flags)) return note_host_options(word.value, command);
  return {};
}

// A wrong guess does no harm here: a run that writes other files than these is not stored.
Result<> name_outputs(Command& command) {
  const std::vector<std::string> sources = command.values_of(Word::Kind::source);
  const auto* mode = std::ranges::find_if(
      nvcc_modes, [&](const auto& one) { return last_flag(command, one.first) != nullptr; });
  const Word* named_folder = last_flag(command, output_folder_flags);
  const std::filesystem::path folder = named_folder != nullptr ? named_folder->value : "";
  if (mode != std::end(nvcc_modes)) {
    if (sources.size() != 1) return not_cacheable("nvcc does not compile exactly one source");
    command.output_is_for_host = mode == std::begin(nvcc_modes);
    if (command.output.empty())
      command.output =
          folder / std::filesystem::path(sources.front()).filename().replace_extension(mode->second);
  } else {
    const auto is_cuda = [](const std::string& source) { return source.ends_with(".cu"); };
    if (last_flag(command, shared_flags) == nullptr || std::ranges::none_of(sources, is_cuda))
      return not_cacheable("nvcc links, and of links only -shared from sources is cached");
    if (command.output.empty()) command.output = folder / "a.out";
    command.output_is_for_host = true;
    command.output_is_executable = true;
    // Only CUDA sources show their preprocessed text, and an object may be relocatable.
    if (!std::ranges::all_of(sources, is_cuda)) command.exports_module_id = true;
  }
  if (last_flag(command, dependency_flags) != nullptr)
    name_dependency_file(last_flag(command, dependency_file_flags), command);
  return {};
}

}  // namespace

bool means_this_processor(std::string_view option) {
  const std::string lower = lower_case(option);
  if (lower == "-xhost" || lower == "-fast") return true;
  const bool chooses_processor = lower.starts_with("-m") || lower.starts_with("-tp");
  return chooses_processor && (contains(lower, "=native") || contains(lower, "=host"));
}

Result<Command> parse_nvcc_command(const std::vector<std::string>& arguments) {
  const auto flags_in = [](const char* variable) {
    return split_options(environment_value(variable), variable);
  };
  Command command;
  command.host_compiler = environment_value("NVCC_CCBIN");
  if (command.host_compiler.empty()) command.host_compiler = "gcc";
  for (const auto& some :
       {flags_in("NVCC_PREPEND_FLAGS"), Result(arguments), flags_in("NVCC_APPEND_FLAGS")}) {
    if (!some) return some.error();
    if (const auto read = read_words(*some, nvcc_flags, is_host_flag, command); !read) return read.error();
  }
  for (const Word& word : command.words) {
    if (const auto noted = note_word(word, command); !noted) return noted.error();
  }
  if (const auto named = name_outputs(command); !named) return named.error();
  return command;
}

}  // namespace kcache::core
