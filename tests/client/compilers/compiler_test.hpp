#pragma once

#include <sys/mount.h>

#include <atomic>
#include <regex>
#include <thread>

#include "tests/support/json_report.hpp"

namespace kcache::testing {

inline constexpr const char* one_hit = "1 hit, 0 missed, 0 bypassed";
inline constexpr const char* one_miss = "0 hit, 1 missed, 0 bypassed";
inline constexpr const char* nothing_counted = "0 hit, 0 missed, 0 bypassed";
inline constexpr const char* one_bypass = "0 hit, 0 missed, 1 bypassed";

// While this lives, the folder is a disk with only so much room. It needs SKIP_UNLESS_MOUNTS().
class FullDisk {
 public:
  FullDisk(std::string folder, size_t free_bytes) : folder_(std::move(folder)) {
    // A size of zero would mean no limit, so one page is added and filled.
    const auto page = static_cast<size_t>(getpagesize());
    if (!mount_private(folder_, ("size=" + std::to_string(free_bytes + page)).c_str()))
      throw std::runtime_error("cannot mount " + folder_);
    must(write_file(folder_ + "/taken", "1"));
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;
  ~FullDisk() { umount2(folder_.c_str(), MNT_DETACH); }

 private:
  std::string folder_;
};

// While this lives, the kernel seems to describe another processor. It needs SKIP_UNLESS_MOUNTS().
class AnotherProcessor {
 public:
  explicit AnotherProcessor(const std::string& file) {
    must(write_file(file, "model name\t: another\n" + must(read_file("/proc/cpuinfo"))));
    if (mount(file.c_str(), "/proc/cpuinfo", nullptr, MS_BIND, nullptr) != 0)
      throw std::runtime_error("cannot mount " + file);
  }
  AnotherProcessor(const AnotherProcessor&) = delete;
  AnotherProcessor& operator=(const AnotherProcessor&) = delete;
  ~AnotherProcessor() { umount2("/proc/cpuinfo", MNT_DETACH); }
};

// While this lives, the files are overwritten again and again. Afterwards they are gone.
class CompetingWriter {
 public:
  explicit CompetingWriter(const Strings& files)
      : thread_([this, files] {
          while (!should_stop_) {
            for (const std::string& file : files) static_cast<void>(write_file(file, "another run's"));
            std::this_thread::sleep_for(std::chrono::microseconds(200));
          }
          for (const std::string& file : files) unlink(file.c_str());
        }) {}
  CompetingWriter(const CompetingWriter&) = delete;
  CompetingWriter& operator=(const CompetingWriter&) = delete;
  ~CompetingWriter() {
    should_stop_ = true;
    thread_.join();
  }

 private:
  std::atomic<bool> should_stop_ = false;
  std::thread thread_;
};

// A test that runs a compiler, with and without the cache.
class CompilerTest : public ReportTest {
 protected:
  Launch program(const Strings& command, const std::string& folder = "") const {
    Launch started = launch(command);
    started.environment["PATH"] = "/usr/bin:/bin";
    started.environment["KCACHE_SCOPE"] = std::string(32, 's');
    started.directory = path(folder);
    return started;
  }

  static std::string nvcc_path() { return nvcc_toolkit() + "/bin/nvcc"; }
  static std::string ptxas_path() { return nvcc_toolkit() + "/bin/ptxas"; }

  Launch nvcc(const Strings& arguments, const std::string& folder = "") const {
    return program(Strings{nvcc_path(), "-arch=sm_90"} + arguments, folder);
  }

  // Compiles C, for which the usual headers are included. Returns the output's path.
  std::string make_program(const std::string& name, const std::string& source,
                           const Strings& flags = {}) const {
    std::string text = "#define _GNU_SOURCE\n";
    for (const char* header : {"fcntl", "signal", "stdio", "stdlib", "string", "sys/stat", "unistd"})
      text.append("#include <").append(header).append(".h>\n");
    const Finished made =
        run(program(Strings{on_path("gcc"), write(name + ".c", text + source), "-o", path(name)} + flags));
    if (made.status != 0) throw std::runtime_error(made.err);
    return path(name);
  }

  // Runs the program without and then with the cache. Both runs must end alike, print the same, and write the
  // same to `outputs`, which are in the program's folder. Returns the summary.
  static Json compare_with_plain(const Launch& launch, const Strings& outputs) {
    const Finished plain = run(launch);
    const std::vector<std::optional<std::string>> expected = take_outputs(launch, outputs);
    Finished cached;
    Json summary = summarize(launch, cached);
    EXPECT_EQ(cached.status, plain.status);
    EXPECT_EQ(without_times(cached.out), without_times(plain.out));
    EXPECT_EQ(without_times(cached.err), without_times(plain.err));
    const auto written = take_outputs(launch, outputs);
    for (size_t index = 0; index < outputs.size(); ++index) {
      EXPECT_TRUE(written[index] == expected[index]) << outputs[index] << " is not that of a plain run";
      EXPECT_TRUE(plain.status != 0 || expected[index]) << outputs[index] << " is missing";
    }
    return summary;
  }

  static void expect_counts(const Launch& launch, const Strings& outputs, const char* expected) {
    const Json summary = compare_with_plain(launch, outputs);
    EXPECT_EQ(counts(summary), expected) << ::testing::PrintToString(launch.command) << summary["bypasses"];
  }

  static void expect_miss_then_hit(const Launch& launch, const Strings& outputs) {
    for (const char* expected : {one_miss, one_hit}) expect_counts(launch, outputs, expected);
  }

  // Runs the program, which must miss, and then that command of cachectl on the new entry. Returns what that
  // prints.
  std::string after_a_miss(const Launch& launch, const std::string& command,
                           const Strings& flags = {}) const {
    const auto keys = [&] {
      const Json listed = report({"list"});
      std::set<std::string> all;
      for (const Json& entry : listed["entries"]) all.insert(entry["key"].get<std::string>());
      return all;
    };
    const std::set<std::string> before = keys();
    EXPECT_EQ(run(under_cache(launch, flags)).status, 0);
    for (const std::string& key : keys()) {
      if (!before.contains(key)) return cachectl({command, key}).out;
    }
    return "nothing was stored";
  }

  // The program must succeed. Its outputs stay.
  static std::string counts_of(const Launch& launch) {
    Finished finished;
    const Json summary = summarize(launch, finished);
    EXPECT_EQ(finished.status, 0) << finished.out << finished.err;
    return counts(summary);
  }

 private:
  static std::string without_times(const std::string& printed) {
    return without_temporary_names(
        std::regex_replace(printed, std::regex(R"(Compile time = .*|/cc\w{6}\.s)"), ""));
  }

  // nvcc puts its process id into an object, so two plain runs differ there too.
  static std::string without_temporary_names(std::string bytes) {
    constexpr std::string_view start = "tmpxft_";
    constexpr size_t digits = 8;
    for (size_t at = bytes.find(start); at != std::string::npos; at = bytes.find(start, at + 1))
      bytes.replace(at + start.size(), digits, digits, '0');
    return bytes;
  }

  // Reads the files, each with its permissions, and removes them.
  static std::vector<std::optional<std::string>> take_outputs(const Launch& launch, const Strings& outputs) {
    std::vector<std::optional<std::string>> contents;
    for (const std::string& output : outputs) {
      const fs::path file = fs::path(launch.directory) / output;
      contents.emplace_back();
      if (const auto bytes = read_file(file)) {
        const auto permissions = static_cast<int>(fs::status(file).permissions());
        contents.back() = std::to_string(permissions) + without_temporary_names(*bytes);
      }
      fs::remove(file);
    }
    return contents;
  }
};

}  // namespace kcache::testing
