#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>

#include <iostream>
#include <random>
#include <thread>

#include "common/base/text.hpp"
#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

// $KCACHE_TEST_SEED repeats a run, and $KCACHE_TEST_SCALE makes it longer.
class Random : public DaemonTest {
 protected:
  unsigned pick(size_t count) { return static_cast<unsigned>(random_() % count); }

  std::mt19937 random_{test_seed()};
};

class Differential : public Random {
 protected:
  std::string any_header() {
    return std::string(pick(2) == 0 ? "first/" : "second/") + "abc"[pick(3)] + ".h";
  }

  // Each header folds a number into a sum, and may include or look for later ones.
  std::string any_text(char name) {
    const std::string next = std::string(1, static_cast<char>(name + 1)) + ".h";
    const std::string includes[] = {
        "",
        "#include <" + next + ">\n",
        "#include \"" + next + "\"\n",
        "#include \"../second/" + next + "\"\n",
        "#if __has_include(<" + next + ">)\n#define FOUND\n#endif\n",
        "#define NEXT_" + next.substr(0, 1) + " <" + next + ">\n#include NEXT_" + next.substr(0, 1) + "\n"};
    const std::string macro = std::string("FROM_") + name;
    return (pick(2) == 0 ? "#pragma once\n" : "") + includes[name == 'c' ? 0 : pick(6)] + "#ifdef " + macro +
           "\n#define AGAIN\n#else\n#define " + macro + " " + std::to_string(pick(3)) + "\n#endif\n" +
           (pick(12) == 0 ? "#warning look\n" : "");
  }

  void edit_files() {
    const std::string file = any_header();
    const std::string other = (file.starts_with("first") ? "second/" : "first/") + file_name(file);
    std::error_code ignored;
    const auto mtime = fs::last_write_time(file, ignored);
    const unsigned choice = pick(10);
    if (choice < 4) {
      if (!fs::exists(file, ignored)) fs::remove(file, ignored);
      write(file, any_text(file[file.size() - 3]));
      if (choice == 0) fs::last_write_time(file, mtime, ignored);
    } else if (choice < 8) {
      fs::remove(file, ignored);
      if (choice == 5) fs::rename(other, file, ignored);
      if (choice == 6) fs::create_hard_link(other, file, ignored);
      if (choice == 7) fs::create_symlink("../" + other, file, ignored);
    } else {
      for (const auto& [name, text] : original_) fs::remove(name, ignored), write(name, text);
      for (const char* name : {"first/b.h", "first/c.h", "second/a.h"}) fs::remove(name, ignored);
    }
  }

  Request any_request() {
    const std::string prefix = pick(3) == 0 ? "#include <a.h>\n#include <b.h>\n" : "#include <a.h>\n";
    std::string sum = std::to_string(pick(4) == 0 ? pick(1000) : 0);
    std::string defaults = pick(3) == 0 ? "struct Between {};\n#include <c.h>\n" : "struct Between {};\n";
    for (const std::string macro : {"FROM_a", "FROM_b", "FROM_c", "FOUND", "AGAIN", "OPTION"}) {
      defaults.append("#ifndef " + macro).append("\n#define " + macro).append(" + 5\n#endif\n");
      sum.insert(0, "(").append(") * 8 + (" + macro).append(" + 0)");
    }
    Request request = request_for(name_, value_kernel(prefix + defaults + "#define VALUE " + sum), options_);
    request.paths = paths_;
    if (has_header_in_memory_)
      nvrtc_input(request).header_sets = {HeaderSet::of({{"c.h", "#define FROM_c 7\n"}})};
    return request;
  }

  void show(const Request& request, const Compiled& compiled) const {
    std::cout
        << request.name << " " << ::testing::PrintToString(options_)
        << (paths_ == PathMode::exact ? ", exact" : "") << (has_header_in_memory_ ? ", c.h in memory" : "")
        << (compiled.served == Served::hit ? ", a hit" : "") << "\n"
        << nvrtc_input(request).source.text
        << run(launch({"/bin/sh", "-c", "/bin/ls -li */?.h; /usr/bin/tail -n 20 first/?.h second/?.h"})).out;
  }

  void change_request() {
    switch (pick(5)) {
      case 0: name_ = std::array{"k.cu", "first/k.cu", "second/../k.cu"}[pick(3)]; break;
      case 1: paths_ = pick(2) == 0 ? PathMode::exact : PathMode::portable; break;
      case 2: has_header_in_memory_ = pick(2) == 0; break;
      default:
        options_[pick(2)] = std::array{"-Ifirst", "-Isecond", "-Ilinked", "-Ifirst/../second"}[pick(4)];
    }
  }

  std::string name_ = "k.cu";
  PathMode paths_ = PathMode::automatic;
  bool has_header_in_memory_ = false;
  Strings options_{"-Ifirst", "-Isecond"};
  const std::map<std::string, std::string> original_{
      {"first/a.h", "#pragma once\n#include <b.h>\n#define FROM_a 1\n"},
      {"second/b.h", "#pragma once\n#include \"c.h\"\n"},
      {"second/c.h", "#define FROM_c 2\n"}};
};

TEST_F(Differential, EveryAnswerIsPlainNvrtcsThroughEditsRestartsPurgesAndEvictions) {
  for (const auto& [name, text] : original_) write(name, text);
  std::map<std::string, uint64_t> seen;
  fs::create_directory_symlink("first", "linked");
  const auto tally = [&] {
    for (const char* counter : {"hits", "misses", "pch_used", "evicted"}) seen[counter] += figure(counter);
  };
  restart_daemon({"--max-size", "100K"});
  // Whether a precompiled header is ready in time depends on the machine, so it goes on until one was.
  const auto is_done = [&](int step) {
    const int least = 150 * test_scale();
    return step >= least + 1000 || (step >= least && seen["pch_used"] + figure("pch_used") > 0);
  };
  for (int step = 0; !is_done(step) && !HasFailure(); ++step) {
    SCOPED_TRACE("step " + std::to_string(step));
    // Now the signatures of all files are trusted.
    if (step % 100 == 50) wait_until_settled(write("newest", ""));
    const unsigned choice = pick(200);
    if (choice < 50) {
      edit_files();
    } else if (choice < 56) {
      std::swap(options_[0], options_[1]);
    } else if (choice < 62) {
      options_.resize(2 + pick(2), "-DOPTION=" + std::to_string(pick(2)));
    } else if (choice < 64) {
      ASSERT_EQ(cachectl({"purge", "--all"}).status, 0);
    } else if (choice < 67) {
      tally();
      stop_daemon(pick(2) == 0 ? SIGKILL : SIGTERM);
      start_daemon({"--pch", pick(3) == 0 ? "false" : "true", "--max-size", pick(2) == 0 ? "100K" : "1G"});
    } else if (choice < 77) {
      change_request();
    }
    const Request request = any_request();
    const Compiled compiled = compile(request);
    expect_direct(request, compiled.output);
    if (HasFailure()) show(request, compiled);
  }
  tally();
  for (const auto& [counter, count] : seen) {
    EXPECT_GT(count, 0U) << counter;
    std::printf("%s: %ju\n", counter.c_str(), count);
  }
}

using Soak = Random;

TEST_F(Soak, NoProgramFailsHangsOrGetsWrongCodeWhileAllIsKilledAndFrozenAtRandom) {
  const std::string prefix = copy_programs();
  fs::copy_file(built("library-user"), "prefix/bin/library-user");
  Launch program = launch({prefix + "/bin/library-user", "save", "8"});
  program.environment.insert({{"LD_LIBRARY_PATH", prefix + "/lib"}, {"KCACHE_DISABLE", "1"}});
  ASSERT_EQ(run(program).status, 0);
  program.environment.erase("KCACHE_DISABLE");
  write("value.h", "#define FROM_HEADER 1000000\n");
  // Other users may be unable to read the toolkit.
  program.environment["CUDA_HOME"] = patched_copy("toolkit", "");
  wait_until_settled(nvrtc_in("toolkit").libraries.back());
  // The time limits are those that users have, as the clients must pass whether they are reached or not.
  const Strings flags{"--toolkit", path("toolkit"), "--max-size", "200K", "--stall-timeout", "3s"};
  program.environment["KCACHE_SILENCE_LIMIT"] = "";
  restart_daemon(flags);

  const auto footprint = [&] {
    wait_for_figure("running", 0);
    wait_until("the workers are gone", [&] { return workers().empty(); });
    const std::string folder = "/proc/" + std::to_string(daemon().pid());
    return std::array<int64_t, 3>{std::stoll(status_field(daemon().pid(), "VmRSS")),
                                  std::distance(fs::directory_iterator(folder + "/fd"), {}),
                                  static_cast<int64_t>(children_of(daemon().pid()).size())};
  };
  std::optional<std::array<int64_t, 3>> first;
  // The daemon is killed in the first third only, so that the rest shows whether it grows.
  for (int round = 0; round < 3 * test_scale(); ++round) {
    std::vector<std::unique_ptr<Process>> clients;
    // The clients wait for this, so that all are there at once.
    Descriptor gate(open(write("gate", "").c_str(), O_RDONLY | O_CLOEXEC));
    ASSERT_EQ(flock(gate.get(), LOCK_EX), 0);
    for (int index = 0; index < 256; ++index) {
      program.command = {prefix + "/bin/library-user", "churn", "6", std::to_string(random_())};
      if (index % 4 == 0) program.command.emplace_back("with misses");
      if (geteuid() == 0) program.user = 4001 + index % 4;
      clients.push_back(std::make_unique<Process>(program));
      // While the daemon is away they all compile. At its priority they would keep it from starting for
      // minutes.
      setpriority(PRIO_PROCESS, static_cast<id_t>(clients.back()->pid()), getpriority(PRIO_PROCESS, 0) + 10);
    }
    gate = Descriptor();
    const unsigned fatal_turn = round < test_scale() ? pick(32) : 32;
    for (unsigned turn = 0; turn < 32; ++turn) {
      std::this_thread::sleep_for(std::chrono::milliseconds(pick(60)));
      if (turn == fatal_turn) stop_daemon(SIGKILL), start_daemon(flags);
      const std::vector<pid_t> working = workers();
      const int signal = pick(2) == 0 ? SIGKILL : SIGSTOP;
      if (!working.empty() && pick(3) == 0) kill(working[pick(working.size())], signal);
      clients[pick(clients.size())]->signal(signal);
      if (pick(8) == 0) daemon().signal(SIGSTOP);
      if (pick(2) == 0) daemon().signal(SIGCONT);
    }
    daemon().signal(SIGCONT);
    for (const auto& client : clients) client->signal(SIGCONT);
    for (const auto& client : clients) {
      wait_until("a client has ended", [&] { return !client->running(); });
      EXPECT_THAT(client->wait().status, ::testing::AnyOf(0, 128 + SIGKILL)) << client->err();
    }
    if (round == test_scale()) first = footprint();
  }
  // The clients did not all get by without the daemon.
  EXPECT_GT(figure("hits"), 256U);
  EXPECT_GT(figure("misses"), 8U);
  std::array<int64_t, 3> last{};
  const auto is_flat = [&] {
    last = footprint();
    return last[0] < (*first)[0] + 16 * 1024 && last[1] <= (*first)[1] + 8 && last[2] <= (*first)[2];
  };
  EXPECT_NO_THROW(wait_until("the daemon is no larger than after its first round", is_flat));

  std::printf("kB, descriptors and children: %jd, %jd, %jd, and at the end %jd, %jd, %jd\n", (*first)[0],
              (*first)[1], (*first)[2], last[0], last[1], last[2]);
}

}  // namespace
}  // namespace kcache::testing
