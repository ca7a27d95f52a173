#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdio>

#include "client/cachectl/commands.hpp"
#include "client/cachectl/report.hpp"
#include "common/text.hpp"
#include "common/units.hpp"

namespace kcache::core {
namespace {

// An option whose text goes through `parse`, and whose error is one of usage.
template <typename Target, typename Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& flag, Target& target, Parse parse,
                        const std::string& help) {
  const auto set = [&target, parse, flag](const std::string& text) {
    const auto value = parse(text);
    if (!value) throw CLI::ValidationError(flag, value.error().message);
    target = *value;
  };
  return command.add_option_function<std::string>(flag, set, help);
}

// An empty value is usually a script's unset variable, and must not read as "not given".
Result<std::string> parse_text(const std::string& text) {
  if (text.empty()) return Error{ErrorCode::invalid_argument, "the value is empty"};
  return text;
}

Result<Output> parse_output(const std::string& text) {
  if (text == "cubin") return Output::cubin;
  if (text == "ptx") return Output::ptx;
  if (text == "ltoir") return Output::ltoir;
  return Error{ErrorCode::invalid_argument, in_quotes(text) + " is not an output. Use cubin, ptx or ltoir"};
}

Result<std::chrono::milliseconds> parse_age(const std::string& text) {
  if (all_digits(text))
    return Error{ErrorCode::invalid_argument, in_quotes(text) + " needs a unit, as in 30d or 12h"};
  const auto age = parse_duration(text);
  return age ? std::max(*age, std::chrono::milliseconds(1)) : age;
}

// One value for each use of the flag, so that it does not swallow FILE.
CLI::Option* add_repeated(CLI::App& command, const std::string& flag, std::vector<std::string>& target,
                          const std::string& help) {
  return command.add_option(flag, target, help)->allow_extra_args(false);
}

void describe_compile(CLI::App& command, CompileArguments& arguments) {
  command.add_option("FILE", arguments.file, "CUDA source, or - for standard input")
      ->required()
      ->type_name("");
  add_parsed(command, "--arch", arguments.arch, parse_text, "Such as sm_90. Default: that of the first GPU")
      ->type_name("ARCH");
  add_parsed(command, "--driver", arguments.driver, parse_text,
             "Such as 13.0. Default: this machine's, or none")
      ->type_name("VERSION");
  add_parsed(command, "--toolkit", arguments.toolkit, parse_text,
             "Default: $CUDA_HOME, or the daemon's choice")
      ->type_name("DIR");
  add_parsed(command, "-o,--output", arguments.output, parse_text,
             "Write the code here, or - for standard output")
      ->type_name("OUT");
  add_parsed(command, "--emit", arguments.emit, parse_output, "Default: the most finished output")
      ->type_name("cubin|ptx|ltoir");
  add_repeated(command, "--name-expression", arguments.name_expressions,
               "Instantiate this, and give its lowered name")
      ->type_name("E");
  add_parsed(command, "--paths", arguments.paths, parse_path_mode, "Default: $KCACHE_PATHS, or auto")
      ->type_name("auto|portable|exact");
  command.add_flag("--no-fallback", arguments.no_fallback, "Fail rather than compile in-process");
  command.footer(
      "Options for NVRTC go after --, as in: cachectl compile k.cu --arch sm_90 -- -Iinclude -DN=4");
}

void describe_purge(CLI::App& command, PurgeArguments& arguments) {
  CLI::Option* keys = command.add_option("KEY", arguments.keys, "Keys, or their first digits")->type_name("");
  CLI::Option* all = command.add_flag("--all", arguments.all, "Every entry")->excludes(keys);
  CLI::Option* arch =
      add_parsed(command, "--arch", arguments.arch, parse_text, "Entries for this architecture")
          ->type_name("ARCH");
  CLI::Option* age =
      add_parsed(command, "--older-than", arguments.older_than, parse_age, "Entries not used for this long")
          ->type_name("30d");
  command.add_flag("--dry-run", arguments.dry_run, "Count, but remove nothing");
  command.callback([=] {
    if (keys->empty() && all->empty() && arch->empty() && age->empty()) {
      throw CLI::ValidationError("say what to purge: keys, --all, --arch or --older-than");
    }
  });
}

int run(int argc, char** argv) {
  char** const dashes = std::find(argv, argv + argc, std::string_view("--"));
  const std::vector<std::string> passed_on(std::min(dashes + 1, argv + argc), argv + argc);

  CLI::App app("Compiles CUDA kernels through kcached, and manages its cache.", "cachectl");
  app.set_version_flag("--version", "cachectl " KCACHE_VERSION);
  app.get_formatter()->column_width(36);
  app.require_subcommand(0, 1);
  bool json = false;
  const auto add_command = [&](const std::string& name, const std::string& help) -> CLI::App& {
    CLI::App* command = app.add_subcommand(name, help);
    command->add_flag("--json", json, "Report as JSON");
    return *command;
  };
  CompileArguments compile_arguments;
  PurgeArguments purge_arguments;
  std::vector<std::string> toolkits;
  CLI::App& compile = add_command("compile", "Compile a kernel, or get it from the cache");
  describe_compile(compile, compile_arguments);
  const CLI::App& status = add_command("status", "Show the daemon and what it is doing");
  const CLI::App& stats = add_command("stats", "Show hits, misses and the size of the store");
  const CLI::App& list = add_command("list", "List entries, most recently used first");
  CLI::App& purge = add_command("purge", "Remove entries");
  describe_purge(purge, purge_arguments);
  CLI::App& start = add_command("start", "Start a personal daemon");
  add_repeated(start, "--toolkit", toolkits, "A toolkit to serve. Default: $CUDA_HOME")->type_name("DIR");
  start.footer("Flags for kcached go after --, as in: cachectl start -- --max-size 50GiB");
  add_command("stop", "Stop the personal daemon, or the one at $KCACHE_SOCKET");
  app.add_flag("--json", json, "Report as JSON");

  try {
    app.parse(static_cast<int>(dashes - argv), argv);
    if (app.get_subcommands().empty()) {
      std::fputs(app.help().c_str(), stderr);
      return exit_usage;
    }
    if (!passed_on.empty() && !compile && !start) throw CLI::ExtrasError(passed_on);
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::ParseError& error) {
    const bool is_extra = dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
    fail({ErrorCode::invalid_argument,
          error.what() +
              std::string(compile && is_extra ? ". Options for NVRTC go after --" : ". See --help")},
         json);
    return exit_usage;
  }
  compile_arguments.options = passed_on;
  if (compile) return run_compile(compile_arguments, json);
  if (status) return run_status(json);
  if (stats) return run_stats(json);
  if (list) return run_list(json);
  if (purge) return run_purge(purge_arguments, json);
  if (start) return run_start(toolkits, passed_on, json);
  return run_stop(json);
}

}  // namespace
}  // namespace kcache::core

int main(int argc, char** argv) {
  using namespace kcache::core;
  try {
    const int status = run(argc, argv);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    print_note("cannot write to standard output");
  } catch (const std::exception& error) {
    print_note(error.what());
  }
  return exit_failed;
}
