#include <regex>

#include "common/files/file_observer.hpp"
#include "common/tools/list/tool_list.hpp"
#include "daemon/compile/snapshots.hpp"
#include "daemon/pool/job.hpp"
#include "daemon/toolkits/toolkits.hpp"
#include "tests/daemon/compile/generated_source.hpp"
#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

// Answers a job from this process's files, and keeps what it reports.
struct FileListener final : Job::Listener {
  void started() override {}
  void passed(PathList /*paths*/) override {}
  void probed(std::string path) override {
    FileAnswer file = FileObserver().read(path);
    const FileKind kind = is_regular(file.kind) ? FileKind::regular : file.kind;
    job->supply({{path, kind, file.signature.inode, file.signature.mtime_seconds(), file.content, ""}});
  }
  void made_snapshot(const std::shared_ptr<SnapshotProcess>& process, SnapshotFit how) override {
    snapshot = process;
    fit = how;
  }
  void ended(JobEnding how, std::chrono::milliseconds /*took*/) override { ending = std::move(how); }

  Job* job = nullptr;
  std::shared_ptr<SnapshotProcess> snapshot;
  SnapshotFit fit = SnapshotFit::none;
  JobEnding ending;
};

// Runs real workers without a daemon, so that a test can choose the very byte at which they pause.
// $KCACHE_TEST_TOOLKIT names the folder of another NVRTC.
class SnapshotCuts : public BedTest {
 protected:
  SnapshotCuts() {
    settings_.toolkits = {files_.directory};
    must(toolkits_.configure(settings_));
    write("disk.h", SourceGenerator::disk_header);
  }

  FileListener run_job(Request request, SnapshotUse use) const {
    request.paths = PathMode::exact;
    request.working_directory = root();
    auto owned = std::make_unique<FileListener>();
    FileListener& listener = *owned;
    const Invocation invocation = must(request.tool->plan(request, {})).invocation;
    Job job(toolkits_.list()->front(), std::make_shared<const Request>(request), invocation,
            std::move(owned));
    listener.job = &job;
    job.set_snapshot_use(std::move(use));
    job.run(settings_, [](uint64_t /*resident*/) { return true; });
    return listener;
  }

  // NVRTC puts the process id, and in some releases the time, into the names of internal symbols.
  static std::string without_module_ids(const std::string& text) {
    static const std::regex id(R"(\d*(_INTERNAL_|_GLOBAL__N__|__nv_static_)\w*)");
    return contains(text, "_INTERNAL_") || contains(text, "_GLOBAL__N__") ? std::regex_replace(text, id, "ID")
                                                                          : text;
  }

  // With -v, ptxas says how long it took. Some logs end with a second NUL.
  static std::string steady_part_of(const std::string& log) {
    static const std::regex time("Compile time = [0-9.]+");
    return without_module_ids(std::regex_replace(log.substr(0, log.find('\0')), time, ""));
  }

  // All bytes must be equal, unless two direct compiles differ from each other too.
  void expect_as_direct(const Request& request, const JobEnding& ending) {
    if (const auto* interruption = std::get_if<Interruption>(&ending)) FAIL() << interruption->reason;
    if (const auto* error = std::get_if<Error>(&ending)) FAIL() << error->message;
    const auto& output = std::get<CompileOutput>(ending);
    const auto code_of = [](const CompileOutput& one) { return Strings{one.cubin, one.ptx, one.ltoir}; };
    const CompileOutput expected = direct(request, files_);
    EXPECT_EQ(output.status, expected.status);
    ++(expected.status == status_success ? compiled_ : failed_);
    EXPECT_EQ(steady_part_of(output.log), steady_part_of(expected.log));
    EXPECT_EQ(output.lowered_names, expected.lowered_names);
    if (code_of(output) == code_of(expected)) {
      ++equal_bytes_;
      return;
    }
    EXPECT_TRUE(code_of(direct(request, files_)) != code_of(expected)) << "the code is not plain NVRTC's";
    if (contains(expected.ptx, ".debug_")) return;
    EXPECT_EQ(without_module_ids(output.ptx), without_module_ids(expected.ptx));
  }

  // Returns a request of the same family, which has only the first bytes in common with this one.
  static Request relative_of(Request request, size_t bytes, SnapshotFit fit) {
    const std::string prefix = nvrtc_input(request).source.text.substr(0, bytes);
    nvrtc_input(request).source = Content::of(prefix + "\n__global__ void other() { int secret; }\n");
    const size_t start = request.name.rfind('/') + 1;
    if (fit == SnapshotFit::any_name) request.name.replace(start, std::string::npos, "Relative_of_it.cu");
    if (fit == SnapshotFit::same_length) request.name.replace(start, 2, "Z-");
    for (std::string& expression : request.name_expressions) expression += "_other";
    return request;
  }

  // Another request pauses at the first cut. This one goes on from there and pauses at the second, and then
  // goes on from each of the two snapshots.
  void expect_equal_from_cuts(const Request& request, size_t first, size_t second) {
    SCOPED_TRACE("cuts at " + std::to_string(first) + " and " + std::to_string(second) + " of " +
                 request.name + " with " + ::testing::PrintToString(request.options) + ":\n" +
                 nvrtc_input(request).source.text);
    FileListener made = run_job(relative_of(request, first, SnapshotFit::any_name), {nullptr, 0, first});
    // Each turn takes a name that is closer to this request's own.
    for (const SnapshotFit fit : {SnapshotFit::same_length, SnapshotFit::same_name}) {
      if (made.fit != SnapshotFit::none && made.fit <= fit)
        made = run_job(relative_of(request, first, fit), {nullptr, 0, first});
    }
    ++fits_[made.fit];
    if (made.fit == SnapshotFit::none)
      return expect_as_direct(request, run_job(request, {nullptr, 0, first}).ending);
    expect_as_direct(request, run_job(request, {made.snapshot, first, {}}).ending);
    const FileListener longer = run_job(request, {made.snapshot, first, second});
    expect_as_direct(request, longer.ending);
    if (longer.fit != SnapshotFit::none)
      expect_as_direct(request, run_job(request, {longer.snapshot, second, {}}).ending);
  }

  // Two thirds of the cuts are at the start of a line, as the daemon's are. None is in a byte order mark.
  std::pair<size_t, size_t> pick_cuts(const std::string& text) {
    constexpr size_t margin = 4;
    for (;;) {
      size_t cuts[2];
      for (size_t& cut : cuts) {
        cut = margin + generator_.pick(text.size() - margin);
        if (generator_.pick(3) != 0) cut = text.rfind('\n', cut - 1) + 1;
        if (cut < margin) cut = 0;
      }
      if (cuts[0] + margin < cuts[1]) return {cuts[0], cuts[1]};
    }
  }

  const ToolkitFiles files_ = environment_value("KCACHE_TEST_TOOLKIT").empty()
                                  ? toolkit()
                                  : nvrtc_in(environment_value("KCACHE_TEST_TOOLKIT"));
  Settings settings_;
  Toolkits toolkits_{all_tools(), root(), built("../libexec/kcache/kcache-worker")};
  SourceGenerator generator_{test_seed()};
  int compiled_ = 0;
  int failed_ = 0;
  int equal_bytes_ = 0;
  std::map<SnapshotFit, int> fits_;
};

TEST_F(SnapshotCuts, PassTheCanary) {
  const auto passed = run_canary(toolkits_.list()->front(), settings_);
  EXPECT_TRUE(passed) << passed.error().message;
}

TEST_F(SnapshotCuts, OfGeneratedSourcesGiveWhatADirectCompileGives) {
  const int sources = 40 * test_scale();
  for (int turn = 0; turn < sources && !HasFailure(); ++turn) {
    const Request request = generator_.next();
    const auto [first, second] = pick_cuts(nvrtc_input(request).source.text);
    expect_equal_from_cuts(request, first, second);
  }
  using enum SnapshotFit;
  for (const SnapshotFit fit : {any_name, same_length, same_name}) EXPECT_GT(fits_[fit], 0);
  EXPECT_LT(fits_[none], sources / 5);
  EXPECT_GT(failed_, 0);
  EXPECT_GT(compiled_, failed_);
  std::printf("%d compiled and %d failed. %d were equal in every byte.\n", compiled_, failed_, equal_bytes_);
}

TEST_F(SnapshotCuts, OfRealKernelsGiveWhatADirectCompileGives) {
  const Strings more_options[] = {{}, {"-lineinfo"}, {"-dlto", "-rdc=true"}};
  int kernels = 0;
  for (const char* name : {"saxpy.cu", "spill.cu", "half_gelu.cu", "cub_reduce.cu", "lto_reduce.cu"}) {
    // The source is on disk too, where line information looks for it.
    const std::string text = must(read_file(sample(name)));
    const Request request =
        request_for(write(name, text), text, toolkit_options() + more_options[(kernels++ + 1) % 3]);
    for (int turn = 0; turn < test_scale(); ++turn) {
      const auto [first, second] = pick_cuts(text);
      expect_equal_from_cuts(request, first, second);
    }
  }
  EXPECT_EQ(fits_[SnapshotFit::none], 0);
}

}  // namespace
}  // namespace kcache::testing
