#include <algorithm>
#include <cstdio>
#include <map>

#include "client/cachectl/commands/commands.hpp"
#include "client/cachectl/option_parsing.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/cachectl/output/users.hpp"
#include "client/transport/endpoints.hpp"

namespace kcache::core {
namespace {

// Defines cachectl's commands and their flags, parses the arguments and runs the chosen command.
class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "cachectl " KCACHE_VERSION);
    constexpr size_t help_flag_column_width = 36;
    app_.get_formatter()->column_width(help_flag_column_width);
    app_.require_subcommand(0, 1);
    app_.add_flag("--json", json_, "Report as JSON");
    describe_compiling();
    describe_running();
    describe_entries();
    describe_store();
    describe_toolkits();
    describe_daemon();
  }

  // Returns the exit status.
  int run(int argc, char** argv) {
    char** const dashes = std::find(argv, argv + argc, std::string_view("--"));
    passed_on_.assign(std::min(dashes + 1, argv + argc), argv + argc);
    CLI::App* command = &app_;
    try {
      app_.parse(static_cast<int>(dashes - argv), argv);
      while (!command->get_subcommands().empty()) command = command->get_subcommands().front();
      // A command takes arguments after "--" only if it has a footer, which explains them.
      if (!passed_on_.empty() && command->get_footer().empty()) throw CLI::ExtrasError(passed_on_);
      if (command->get_name() == "run" && passed_on_.empty())
        throw CLI::ValidationError("give the command after --, as in: cachectl run -- python train.py");
    } catch (const CLI::Success& done) {
      return app_.exit(done);
    } catch (const CLI::ParseError& error) {
      fail(Error::invalid(error.what() + (". " + advice_on(error))), json_);
      return exit_usage;
    }
    if (!actions_.contains(command)) {
      std::fputs(command->help().c_str(), stderr);
      return exit_usage;
    }
    if (personal_) {
      const auto socket = personal_socket();
      if (!socket) return fail(socket.error(), json_);
      setenv("KCACHE_SOCKET", socket->c_str(), 1);
      unsetenv("KCACHE_ADMIN_SOCKET");
    }
    running_.command = passed_on_;
    code_.options = passed_on_;
    return actions_[command]();
  }

 private:
  // An unexpected argument often belongs after "--", so the command's footer is the best advice for it.
  std::string advice_on(const CLI::ParseError& error) const {
    const bool is_extra_argument = dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
    if (is_extra_argument && !app_.get_subcommands().empty()) {
      std::string footer = app_.get_subcommands().front()->get_footer();
      if (!footer.empty()) return footer;
    }
    return "See --help";
  }

  CLI::App& add(CLI::App& parent, const std::string& name, const std::string& help,
                std::function<int()> action) {
    CLI::App* command = parent.add_subcommand(name, help);
    command->footer("")->add_flag("--json", json_, "Report as JSON");
    actions_[command] = std::move(action);
    return *command;
  }

  // Adds a command that asks a running daemon, and therefore accepts --personal.
  CLI::App& add_query(CLI::App& parent, const std::string& name, const std::string& help,
                      std::function<int()> action) {
    CLI::App& command = add(parent, name, help, std::move(action));
    command.add_flag("--personal", personal_, "Ask the personal daemon, not the system's");
    return command;
  }

  void add_code_flags(CLI::App& command, const std::string& outputs) {
    add_parsed(command, "--arch", "ARCH", code_.arch, parse_text,
               "Such as sm_90, or native-a for the first GPU's with its extensions. Default: native");
    add_parsed(command, "--driver", "VERSION", code_.driver, parse_driver,
               "Such as 13.0, or any. Default: this machine's, or none");
    add_parsed(command, "--toolkit", "DIR", code_.toolkit, parse_text,
               "Default: $CUDA_HOME, or the daemon's choice");
    add_parsed(command, "-o,--output", "OUT", code_.output, parse_text,
               "Write the code here, or - for standard output");
    add_parsed(command, "--emit", outputs, code_.emit, parse_output, "Default: the most finished output");
    add_parsed(command, "--paths", "auto|portable|exact", code_.paths, parse_path_mode,
               "Default: $KCACHE_PATHS, or auto");
    add_parsed(command, "--trace", "FILE", code_.trace, parse_text, "Write a trace that Perfetto opens");
    command.add_flag("--no-fallback", code_.no_fallback, "Fail rather than compile in-process");
  }

  void describe_compiling() {
    CLI::App& compile = add(app_, "compile", "Compile a kernel, or get it from the cache", [this] {
      code_.files = {operand_};
      return run_compile(code_, json_);
    });
    add_operand(compile, "FILE", operand_, "CUDA source, or - for standard input");
    add_code_flags(compile, "cubin|ptx|ltoir");
    add_repeated(compile, "--name-expression", "E", code_.name_expressions,
                 "Instantiate this, and give its lowered name");
    compile.footer(
        "Options for NVRTC go after --, as in: cachectl compile k.cu --arch sm_90 -- -Iinclude -DN=4");

    CLI::App& link = add(app_, "link", "Link with nvJitLink, or get the result from the cache",
                         [this] { return run_link(code_, json_); });
    add_operand(link, "INPUT", code_.files, "A .cu file, LTO-IR, PTX, a cubin or a fatbin");
    add_code_flags(link, "cubin|ptx");
    add_repeated(link, "--nvrtc-option", "OPTION", code_.nvrtc_options,
                 "For the .cu files, as in --nvrtc-option=-Iinclude");
    link.footer("Options for nvJitLink go after --, as in: cachectl link a.cu b.ltoir --arch sm_90 -- -O3");
  }

  void describe_running() {
    CLI::App& run = add(app_, "run", "Run an unmodified program with the cache",
                        [this] { return run_under_cache(running_, json_); });
    run.add_flag("--summary", running_.summary, "Afterwards, print hits, misses and bypasses");
    run.add_flag("--require-warm", running_.require_warm,
                 "Exit with 4 if the command succeeds, but has compiled anything");
    run.add_flag("--refresh", running_.refresh,
                 "Compile everything again, replace what is stored, and report differences");
    constexpr const char* ptx_help = "Also cache the PTX that a program hands to the driver";
    run.add_flag("--ptx", running_.ptx, ptx_help);
    add_parsed(run, "--record", "MANIFEST", running_.record, parse_text,
               "Write what it compiled to a manifest for \"warm\"");
    add_parsed(run, "--trace", "FILE", running_.trace, parse_text,
               "Write a Perfetto timeline of all its compiles");
    CLI::Option* keep =
        add_repeated(run, "--keep", "DIR", running_.keep.folders, "Carry this folder from run to run");
    add_repeated(run, "--keep-exclude", "GLOB", running_.keep.excluded,
                 "Leave these files out of the kept folders")
        ->needs(keep);
    add_parsed(run, "--keep-key", "TEXT", running_.keep.key, parse_text,
               "Keep them apart from runs with another text")
        ->needs(keep);
    run.footer("The command goes after --, as in: cachectl run -- python train.py");

    CLI::App& env = add(app_, "env", "Print the environment that \"run\" sets, for a shell to evaluate",
                        [this] { return run_env(dockerfile_, running_.ptx, json_); });
    env.add_flag("--dockerfile", dockerfile_, "Print ENV lines");
    env.add_flag("--ptx", running_.ptx, ptx_help);

    CLI::App& warm = add(app_, "warm", "Compile what a manifest lists, ahead of a job",
                         [this] { return run_warm(warm_, json_); });
    add_operand(warm, "MANIFEST", warm_.manifest, "A TOML file");
    add_repeated(warm, "--arch", "ARCH,...", warm_.archs, "Default: the manifest's, or the first GPU's")
        ->delimiter(',')
        ->transform(each(parse_arch));
    add_repeated(warm, "--driver", "VERSION,...", warm_.drivers,
                 "Such as 13.0, or any. Default: the manifest's, or this machine's")
        ->delimiter(',')
        ->transform(each(parse_driver));
    add_parsed(warm, "--toolkit", "DIR", warm_.toolkit, parse_text, "Default: the manifest's, or $CUDA_HOME");
  }

  void describe_entries() {
    CLI::App& list = add_query(app_, "list", "List entries", [this] { return run_list(list_, json_); });
    list.add_option("--sort", list_.sort, "Default: used")
        ->check(CLI::IsMember({"used", "created", "size", "time", "name", "hits"}));
    list.add_flag("--reverse", list_.reverse, "Oldest or smallest first");
    add_parsed(list, "--arch", "ARCH", list_.arch, parse_arch, "Only entries for this architecture");
    add_parsed(list, "--tool", "TOOL", list_.tool, parse_text,
               "Only entries of this tool, such as NVRTC or triton");
    list.add_option("--name", list_.name, "Only entries with this text in their name or a kernel's");
    add_parsed(list, "--user", "NAME|UID", list_.user, parse_user, "Only entries of this user");
    list.add_option_function<uint32_t>(
            "--limit", [this](uint32_t limit) { list_.limit = limit; },
            "Entries on a page. Default: 50 at a terminal, else all")
        ->check(CLI::Range(1U, UINT32_MAX).description(""));
    list.add_option("--page", list_.page, "From 1")->check(CLI::Range(1U, UINT32_MAX).description(""));

    CLI::App& show =
        add_query(app_, "show", "Show an entry's kernels: registers, memory, spills and occupancy",
                  [this] { return run_show(operand_, json_); });
    CLI::App& explain = add_query(app_, "explain", "Say why an entry had to be compiled",
                                  [this] { return run_explain(operand_, json_); });
    for (CLI::App* command : {&show, &explain})
      add_operand(*command, "KEY", operand_, "A key, or its first digits")->check(each(parse_key));
  }

  void add_filters(CLI::App& command) {
    CLI::Option* keys = command.add_option("KEY", purge_.keys, "Keys, or their first digits")
                            ->check(each(parse_key))
                            ->type_name("");
    command.add_flag("--all", purge_.all, "Every entry")->excludes(keys);
    add_parsed(command, "--arch", "ARCH", purge_.arch, parse_arch, "Entries for this architecture");
    add_parsed(command, "--tool", "TOOL", purge_.tool, parse_text,
               "Entries of this tool, such as NVRTC or triton");
    add_parsed(command, "--name", "TEXT", purge_.name, parse_text,
               "Entries with this text in their name or a kernel's");
    add_parsed(command, "--user", "NAME|UID", purge_.user, parse_user, "Entries of this user");
    add_parsed(command, "--toolkit", "VERSION|DIGEST|DIR", purge_.toolkit, parse_text,
               "Entries of this toolkit");
    add_parsed(command, "--older-than", "30d", purge_.older_than, parse_age,
               "Entries not used for this long");
    CLI::Option* stale = command.add_flag("--stale", purge_.stale,
                                          "Entries of a toolkit that is gone, or for an older driver");
    add_parsed(command, "--driver", "VERSION", purge_.driver, parse_driver,
               "The current one. Default: this machine's")
        ->needs(stale);
  }

  void describe_store() {
    CLI::App& purge = add_query(app_, "purge", "Remove entries", [this] { return run_purge(purge_, json_); });
    add_filters(purge);
    purge.add_flag("--cluster", purge_.cluster, "From the cluster too");
    purge.add_flag("--dry-run", purge_.dry_run, "Count, but remove nothing");
    purge.callback([this] {
      if (purge_.keys.empty() && !purge_.all && !purge_.has_filter()) {
        throw CLI::ValidationError(
            "say what to purge: keys, --all, --arch, --tool, --name, --user, --toolkit, --older-than or "
            "--stale");
      }
    });

    add_query(app_, "verify", "Check every entry's checksum, and remove those that fail",
              [this] { return run_verify(json_); });
    CLI::App& to_file = add_query(app_, "export", "Write the entries to a bundle",
                                  [this] { return run_export(operand_, purge_, json_); });
    CLI::App& from_file = add_query(app_, "import", "Add the entries of a bundle",
                                    [this] { return run_import(operand_, json_); });
    for (CLI::App* command : {&to_file, &from_file})
      add_operand(*command, "FILE", operand_, "The bundle, or - for a pipe")->check(each(parse_text));
    add_filters(to_file);
  }

  void describe_toolkits() {
    CLI::App& toolkit = *app_.add_subcommand("toolkit", "List, add or remove the daemon's toolkits");
    toolkit.require_subcommand(0, 1)->add_flag("--json", json_, "Report as JSON");
    add_query(toolkit, "list", "List them", [this] { return run_toolkit_list(json_); });
    CLI::App& to_add = add_query(toolkit, "add", "Send one to the daemon, which keeps a copy",
                                 [this] { return run_toolkit_add(operand_, json_); });
    add_operand(to_add, "DIR", operand_, "A folder with libnvrtc.so.N, or its parent")
        ->check(each(parse_text));
    CLI::App& to_remove = add_query(toolkit, "remove", "Remove one that was added or adopted",
                                    [this] { return run_toolkit_remove(operand_, json_); });
    add_operand(to_remove, "WHICH", operand_, "The first digits of its digest, or its folder")
        ->check(each(parse_text));
  }

  void describe_daemon() {
    add_query(app_, "status", "Show the daemon and what it is doing", [this] { return run_status(json_); });
    add_query(app_, "stats", "Show hits, misses, time saved and the size of the store", [this] {
      return run_stats(zero_, json_);
    }).add_flag("--zero", zero_, "Set the counters to zero first");
    CLI::App& top = add_query(app_, "top", "Show live what is compiling, queued and hitting, and for whom",
                              [this] { return run_top(interval_, once_, json_); });
    add_parsed(top, "--interval", "DURATION", interval_, parse_interval,
               "The time between two screens. Default: 1s");
    top.add_flag("--once", once_, "Report on one interval and exit, as it does in a pipe or with --json");
    add_query(app_, "doctor", "Check the set-up, and say how to fix it",
              [this] { return run_doctor(json_); });
    CLI::App& start = add(app_, "start", "Start a personal daemon",
                          [this] { return run_start(toolkits_, passed_on_, foreground_, json_); });
    add_repeated(start, "--toolkit", "DIR", toolkits_, "A toolkit to serve. Default: $CUDA_HOME");
    start.add_flag("--foreground", foreground_, "Stay in the foreground, as under systemd");
    start.footer("Flags for kcached go after --, as in: cachectl start -- --max-size 50GiB");
    add(app_, "stop", "Stop the personal daemon, or the one at $KCACHE_SOCKET",
        [this] { return run_stop(json_); });
  }

  CLI::App app_{"Compiles CUDA kernels through kcached, and manages its cache.", "cachectl"};
  std::map<const CLI::App*, std::function<int()>> actions_;
  // These arguments followed "--". They are passed on to NVRTC, nvJitLink, kcached or the program to run.
  std::vector<std::string> passed_on_;

  bool json_ = false;
  bool personal_ = false;
  bool foreground_ = false;
  bool dockerfile_ = false;
  bool zero_ = false;
  bool once_ = false;
  std::chrono::milliseconds interval_ = std::chrono::seconds(1);
  std::string operand_;
  std::vector<std::string> toolkits_;
  CodeArguments code_;
  RunArguments running_;
  WarmArguments warm_;
  ListArguments list_;
  PurgeArguments purge_;
};

}  // namespace
}  // namespace kcache::core

int main(int argc, char** argv) {
  using namespace kcache::core;
  try {
    const int status = CommandLine().run(argc, argv);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    print_note("cannot write to standard output");
  } catch (const std::exception& error) {
    print_note(error.what());
  }
  return exit_failed;
}
