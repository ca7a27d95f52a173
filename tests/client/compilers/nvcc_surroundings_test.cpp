// Runs of nvcc and ptxas among wrappers, preloaded libraries, limits and other systems' rules.

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "client/process/call_watcher.hpp"
#include "common/tools/worker_messages.hpp"
#include "tests/client/compilers/compiler_test.hpp"

namespace kcache::testing {
namespace {

class PreloadNvccSurroundings : public CompilerTest {
 protected:
  PreloadNvccSurroundings() {
    write("a.cpp", "int answer() { return 42; }\n");
    write("k.ptx", ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry idle() { ret; }\n");
  }

  Launch ptxas() const { return program({ptxas_path(), "-arch=sm_90", "k.ptx", "-o", "k.cubin"}); }

  static Launch behind(const Strings& launcher, Launch launch) {
    launch.command = launcher + launch.command;
    return launch;
  }

  // Returns a host compiler that runs the statements, and then GCC.
  std::string make_wrapper(const std::string& statements) const {
    return make_program("wrapper/g++",
                        "int main(int count, char** given) {\n" + statements +
                            "\ngiven[0] = \"/usr/bin/g++\";\nreturn execv(given[0], given);\n}");
  }

  // Puts all that is needed where any user can reach it. Returns the command that compiles a.cpp.
  Launch compile_as(uid_t user, const Strings& limits) {
    if (fs::create_directory("toolkit")) {
      EXPECT_EQ(mount(nvcc_toolkit().c_str(), "toolkit", nullptr, MS_BIND, nullptr), 0);
      fs::permissions(root(), fs::perms::all & ~(fs::perms::group_write | fs::perms::others_write));
      fs::create_directory("open");
      fs::permissions("open", fs::perms::all);
    }
    fs::remove("open/a.o");
    Launch compile = program(limits + Strings{copy_programs() + "/bin/cachectl", "run", "--",
                                              path("toolkit/bin/nvcc"), "-c", "../a.cpp"},
                             "open");
    compile.user = user;
    return compile;
  }

  void TearDown() override { umount2(path("toolkit").c_str(), MNT_DETACH); }
};

TEST_F(PreloadNvccSurroundings, LeaveAServerThatAWrapperStartsWorking) {
  // The first call starts the server, which waits to be asked. The file "hold" keeps the compile waiting.
  Launch compile = nvcc({"-c", "a.cpp", "-ccbin", make_wrapper(R"(
    if (mkdir("started", 0700) == 0 && fork() == 0) {
      setsid();
      close(creat("serving", 0600));
      alarm(120);
      close(open("ask", O_RDONLY));
      char file[4096];
      snprintf(file, sizeof file, "%s/XXXXXX", getenv("TMPDIR"));
      return mkdir(mkstemp(file) >= 0 && write(2, "\n", 1) == 1 ? "answer/works" : "answer/fails", 0700);
    }
    while (access("hold", F_OK) == 0) {})")});
  compile.environment["TMPDIR"] = path("temporary");
  ASSERT_EQ(mkfifo("ask", 0600), 0);
  for (const bool is_killed : {false, true}) {
    SCOPED_TRACE(is_killed);
    for (const char* name : {"started", "serving", "answer"}) fs::remove_all(name);
    for (const char* name : {"answer", "temporary"}) fs::create_directory(name);
    if (is_killed) write("hold", "");
    Process process(under_cache(compile));
    wait_until("the server runs", [] { return fs::exists("serving"); });
    if (is_killed) process.signal(SIGKILL);
    EXPECT_EQ(process.wait().status, is_killed ? 128 + SIGKILL : 0);
    fs::remove("hold");
    wait_until("the server listens",
               [] { return Descriptor(open("ask", O_WRONLY | O_NONBLOCK)).get() >= 0; });
    wait_until("the server answers", [] { return !fs::is_empty("answer"); });
    EXPECT_TRUE(fs::exists("answer/works"));
    wait_until("the run's folder has gone", [] { return fs::is_empty("temporary"); });
  }
}

TEST_F(PreloadNvccSurroundings, InterruptNoCallOfAScript) {
  const auto script = [&](const std::string& name, const std::string& signalling) {
    std::string file = write(name, "#!/bin/sh\ntrap : USR1\nfor job in $(seq 100); do\n" + signalling + R"( &
      for try in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do [ -f /bin/sh ] || echo lost >>lost; done
      done
      trap '' USR1
      exec g++ "$@")");
    fs::permissions(file, fs::perms::owner_all);
    return file;
  };
  script("behind", ":");
  for (const std::string& host :
       {script("direct", "kill -USR1 $$"), make_wrapper("execv(\"./behind\", given);")}) {
    EXPECT_EQ(counts_of(nvcc({"-c", "a.cpp", "-ccbin", host})), one_bypass);
    EXPECT_FALSE(fs::remove("lost")) << host;
  }
}

TEST_F(PreloadNvccSurroundings, GiveAPlainRunsResultIfASignalInterruptsAWrapper) {
  // The wrapper fails if it is watched, as it might by chance after an interrupted call.
  const std::string host = make_wrapper(R"(
      sigaction(SIGALRM, &(struct sigaction){.sa_handler = (void (*)(int))getpid}, NULL);
      raise(SIGALRM);
      if (strstr(getenv("LD_PRELOAD"), "libkcache-stage") != NULL) return 1;)");
  EXPECT_EQ(counts_of(nvcc({"-c", "a.cpp", "-ccbin", host})), one_bypass);
  EXPECT_THAT(read("a.o"), HasSubstr("ELF"));
}

TEST(WatchedCall, IsNotInterruptedOnceItHasBeenTaken) {
  utsname system{};
  if (uname(&system) != 0 || strverscmp(system.release, "5.19") < 0) GTEST_SKIP() << "this needs Linux 5.19";
  int ends[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
  const Descriptor own(ends[0]);
  const Descriptor other(ends[1]);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    struct sigaction not_restarting {};
    not_restarting.sa_handler = [](int) {};
    sigaction(SIGUSR1, &not_restarting, nullptr);
    send_packet(other.get(), "watcher", {watch_own_calls().get()});
    _exit(access("/", F_OK) == 0 ? 0 : errno);
  }
  std::vector<Descriptor> attached;
  receive_packet(own.get(), &attached);
  must(CallTaker().take(attached.at(0).get(), [&](const SeenCall& /*call*/) {
    kill(child, SIGUSR1);
    wait_until("the child has ended, or sleeps through signals", [&] {
      const std::string state = must(read_file("/proc/" + std::to_string(child) + "/stat"));
      return std::regex_search(state, std::regex(R"(\) [DZ] )"));
    });
    return Descriptor();
  }));
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(PreloadNvccSurroundings, EndIfNobodyReadsTheirMessages) {
  // These warnings are far more than a pipe holds.
  std::string warnings;
  for (int line = 0; line < 3000; ++line) warnings += "#warning " + std::string(100, 'w') + "\n";
  write("a.cpp", warnings);
  const Launch compile = program({"/bin/sh", "-c", nvcc_path() + " -c a.cpp 2>&1 | head -n 1"});
  EXPECT_EQ(counts(compare_with_plain(compile, {})), one_bypass);
}

TEST_F(PreloadNvccSurroundings, LetAWrapperWorkThatIsLinkedToMusl) {
  write("musl/g++.c", R"(
    #include <stdio.h>
    #include <stdlib.h>
    #include <sys/wait.h>
    #include <unistd.h>
    int main(int count, char** given) {
      FILE* log = fopen("/dev/null", "w");
      if (fputs(realpath(".", NULL), log) < 0 || fclose(log) != 0 || write(1, "", 0) != 0) return 1;
      given[0] = "/usr/bin/g++";
      if (vfork() == 0) execv(given[0], given);
      int status = 0;
      return wait(&status) < 0 || status != 0;
    })");
  ASSERT_EQ(run(program({on_path("musl-gcc"), "musl/g++.c", "-o", "musl/g++"})).status, 0);
  const Json summary = compare_with_plain(nvcc({"-c", "a.cpp", "-ccbin", path("musl/g++")}), {"a.o"});
  EXPECT_THAT(summary["bypasses"].dump(), HasSubstr("cannot be observed"));
}

TEST_F(PreloadNvccSurroundings, WhereTheShellIsBashAreStoredAndServeAnotherUser) {
  SKIP_UNLESS_ROOT();
  SKIP_UNLESS_MOUNTS();
  ASSERT_EQ(mount(on_path("bash").c_str(), "/bin/sh", nullptr, MS_BIND, nullptr), 0);
  for (const uid_t user : {0, 54321}) {
    Launch compile = compile_as(user, {});
    compile.environment["OLDPWD"] = user == 0 ? "/root" : "/";
    const Finished finished = run(compile);
    EXPECT_EQ(finished.status, 0) << finished.err;
  }
  EXPECT_EQ(figure("entries"), 1U);
  EXPECT_EQ(figure("hits"), 1U);
  umount2("/bin/sh", MNT_DETACH);
}

TEST_F(PreloadNvccSurroundings, WithFewDescriptorsOrProcessesStillCompile) {
  SKIP_UNLESS_ROOT();
  SKIP_UNLESS_MOUNTS();
  const std::pair<const char*, const char*> limits[] = {{"--nofile=12", "ulimit -n"},
                                                        {"--nofile=16", "ulimit -n"},
                                                        {"--nproc=5", "ulimit -u"},
                                                        {"--nproc=8", "ulimit -u"}};
  for (const auto& [limit, name] : limits) {
    // No other test may run processes as this user meanwhile.
    Launch compile = compile_as(1'000'000 + static_cast<uid_t>(getpid()), {on_path("prlimit"), limit});
    compile.environment["KCACHE_LOG"] = "1";
    const Finished finished = run(compile);
    EXPECT_EQ(finished.status, 0) << limit << finished.err;
    EXPECT_THAT(finished.err, HasSubstr(name));
    EXPECT_TRUE(fs::exists("open/a.o")) << limit;
  }
}

TEST_F(PreloadNvccSurroundings, UnderAnotherFilterAreStoredOrHaveDoctorSayWhyNot) {
  // This starts a program as a container engine would, with one call forbidden, or else with a listener.
  const std::string engine = make_program("engine", R"(
    #include <linux/filter.h>
    #include <linux/seccomp.h>
    #include <sys/prctl.h>
    #include <sys/syscall.h>
    int main(int count, char** given) {
      const int listens = strcmp(given[1], "listens") == 0;
      struct sock_filter rules[] = {
          BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, listens ? SYS_reboot : SYS_process_vm_readv, 0, 1),
          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 1),
          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
      struct sock_fprog filter = {4, rules};
      prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
      const int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, listens ? 1 << 3 : 0, &filter);
      if (listens) dup(listener);
      return listener < 0 || execv(given[2], given + 2);
    })");
  const auto doctor_under = [&](const std::string& rule) {
    const Json checked = Json::parse(run(behind({engine, rule}, cachectl_launch({"--json", "doctor"}))).out);
    for (const Json& check : checked["checks"]) {
      if (check["name"] == "nvcc") return check["status"].get<std::string>() + check["detail"].dump();
    }
    return std::string();
  };
  const Json summary = compare_with_plain(behind({engine, "listens"}, ptxas()), {"k.cubin"});
  EXPECT_THAT(summary["bypasses"].dump(), HasSubstr("a listener of its own"));
  EXPECT_THAT(doctor_under("listens"), ::testing::ContainsRegex("^warning.*a listener of its own"));
  expect_miss_then_hit(behind({engine, "forbids"}, ptxas()), {"k.cubin"});
  EXPECT_THAT(doctor_under("forbids"), ::testing::StartsWith("ok"));
}

TEST_F(PreloadNvccSurroundings, WithAPreloadedGetenvFollowEveryVariable) {
  write("a.cpp", "#include <value.h>\nint answer() { return VALUE; }\n");
  Launch compile = nvcc({"-c", "a.cpp"});
  compile.environment["LD_PRELOAD"] = make_program("own.so", R"(
    char* getenv(const char* name) {
      for (char** entry = environ; *entry != NULL; ++entry) {
        const size_t length = strlen(name);
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') return *entry + length + 1;
      }
      return NULL;
    })",
                                                   {"-shared", "-fPIC"});
  for (const int value : {1, 2}) {
    compile.environment["CPATH"] =
        fs::path(write(std::to_string(value) + "/value.h", define_value(value))).parent_path();
    EXPECT_THAT(compare_with_plain(compile, {"a.o"})["bypasses"].dump(), HasSubstr("replaces getenv()"));
  }
  // Any other library is no obstacle.
  compile.environment["LD_PRELOAD"] =
      make_program("other.so", "int other(void) { return puts(\"\"); }", {"-shared", "-fPIC"});
  expect_miss_then_hit(compile, {"a.o"});
}

TEST_F(PreloadNvccSurroundings, ThatAreForThisProcessorServeNoOther) {
  SKIP_UNLESS_MOUNTS();
  // This wrapper takes the option of Intel's compilers, and brings one of its own if it is asked to.
  const std::string host = make_wrapper(R"(
    for (int at = 1; at < count; ++at) {
      if (strcmp(given[at], "-xHost") == 0 || strcmp(given[at], "-DTUNED") == 0) given[at] = "-mtune=native";
    })");
  for (const char* flag : {"-xHost", "-DTUNED", "-march=native"}) {
    const Launch compile = nvcc({"-c", "a.cpp", "-ccbin", host, "-Xcompiler", flag});
    expect_miss_then_hit(compile, {"a.o"});
    const AnotherProcessor another(path("cpuinfo"));
    EXPECT_EQ(counts_of(compile), one_miss) << flag;
  }
}

TEST_F(PreloadNvccSurroundings, InWhichKcacheThrowsGiveWhatAPlainRunDoes) {
  // Once the file $AFTER has been filled, libkcache.so gets no memory to hash a large source.
  write("k.ptx", read("k.ptx") + std::string(300'000, '\n'));
  Launch assemble = ptxas();
  assemble.environment["LD_PRELOAD"] = make_program("stingy.so", R"(
    #include <dlfcn.h>
    void* __libc_malloc(size_t size);
    void* malloc(size_t size) {
      struct stat after;
      Dl_info caller;
      const int fails = size > 200000 && dladdr(__builtin_return_address(0), &caller) != 0 &&
                        (strstr(caller.dli_fname, "libkcache.so") || strstr(caller.dli_fname, "libstdc++")) &&
                        stat(getenv("AFTER"), &after) == 0 &&
                        after.st_size > 0 && mkdir("thrown", 0700) == 0;
      return fails ? NULL : __libc_malloc(size);
    })",
                                                    {"-shared", "-fPIC"});
  for (const char* file : {"k.ptx", "k.cubin"}) {
    assemble.environment["AFTER"] = file;
    compare_with_plain(assemble, {"k.cubin"});
    EXPECT_TRUE(fs::remove("thrown"));
  }
}

}  // namespace
}  // namespace kcache::testing
