#include "client/compilers/watching/run_record.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "client/compilers/commands/flags.hpp"
#include "client/compilers/commands/prepared_command.hpp"
#include "client/preload/stage_reports.h"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/files/file_observer.hpp"

namespace kcache::core {
namespace {

// Such a path means another file in each process.
bool names_descriptor(const std::string& path) {
  return path.starts_with("/dev/std") || path.starts_with("/dev/fd/") ||
         (path.starts_with("/proc/") &&
          (contains(path, "/fd/") || contains(path, "/cwd") || contains(path, "/root/")));
}

// These differ between machines and containers, and decide nothing that is not seen elsewhere. The libraries
// that /etc/ld.so.cache leads to are probed themselves, and a run that writes down the time is not stored.
bool is_machine_state(const std::string& path) {
  for (const char* start : {"/proc/", "/sys/", "/usr/share/zoneinfo/"}) {
    if (path.starts_with(start)) return true;
  }
  for (const char* whole : {"/dev/null", "/dev/tty", "/dev/urandom", "/etc/ld.so.cache", "/etc/localtime"}) {
    if (path == whole) return true;
  }
  // Make's job server only decides how many stages run at once.
  static const std::string make_flags = environment_value("MAKEFLAGS") + " ";
  return path.ends_with("/libkcache-stage.so") ||
         (contains(make_flags, "=fifo:") && contains(make_flags, "=fifo:" + path + " "));
}

bool records_file_times(const std::string& program) {
  return program.starts_with("ptxas") || program == "nvlink" || program == "cicc";
}

bool is_linker(const std::string& program) {
  const std::string name = program.substr(program.rfind('-') + 1);
  return is_among(name.substr(0, name.find('.')), "ld lld mold");
}

}  // namespace

const Digest* RunRecord::known_digest(const FileSignature& signature) const {
  const auto known = std::ranges::find(known_files_, signature, &KnownFile::signature);
  return known == known_files_.end() ? nullptr : &known->digest;
}

void RunRecord::start_hashing(const std::string& path, PathUse& use) const {
  if (use.hashed.valid() || use.first.kind != FileKind::regular ||
      known_digest(use.first.signature) != nullptr)
    return;
  use.hashed = std::async([path] { return FileObserver().observe(path, /*want_digest=*/true); });
}

bool RunRecord::uses_precompiled_header() const {
  return std::ranges::any_of(paths_, [](const auto& file) {
    const auto& [path, use] = file;
    return (path.ends_with(".gch") || path.ends_with(".pch")) && use.first.kind != FileKind::absent;
  });
}

void RunRecord::note(const SeenCall& call) {
  const std::string& path = call.path;
  const std::string program = file_name(program_of(call.thread));
  if (path == STAGE_STARTED) {
    --silent_starts_[program_of(call.thread)];
    return note_arguments(call.thread, program);
  }
  if (path == STAGE_IS_INTERRUPTED) {
    was_interrupted_ = true;
    return;
  }
  // What this program prints is in the key.
  if (program == device_query_program) return;
  if (call.kind == SeenCall::Kind::unclear) return refuse("the stage " + in_quotes(program) + " " + path);
  if (path == STAGE_FAILS_TO_WRITE)
    return refuse("the stage " + in_quotes(program) + " could not write a file. A disk may be full");
  if (path == STAGE_READS_TIME) return refuse("the source uses __DATE__, __TIME__ or __TIMESTAMP__");
  if (const std::string_view start = STAGE_READS_VARIABLE; path.starts_with(start)) {
    variables_.insert(path.substr(start.size()));
    return;
  }
  if (const std::string_view start = STAGE_RESOLVES_PATH; path.starts_with(start)) {
    if (PathUse* use = look_at(path.substr(start.size()))) use->is_resolved = true;
    return;
  }
  // This is how GCC learns the processor on ARM.
  if (path == "/proc/cpuinfo" && (contains(program, "gcc") || contains(program, "++")))
    is_for_this_processor_ = true;
  PathUse* use = look_at(path);
  if (call.kind == SeenCall::Kind::starts) {
    programs_.erase(call.thread);
    if (use == nullptr) return refuse("the stage " + in_quotes(path) + " cannot be compared later");
    return note_start(call, *use);
  }
  if (use == nullptr) return;
  if (!is_linker(program)) {
    use->is_only_linked = false;
    if (use->first.signature.size > mebibyte) start_hashing(path, *use);
  }
  if (call.kind == SeenCall::Kind::writes) use->is_written = true;
  if (call.kind == SeenCall::Kind::lists) use->is_listed = true;
  if (call.kind == SeenCall::Kind::asks_status && records_file_times(program)) use->time_is_recorded = true;
}

void RunRecord::note_start(const SeenCall& call, PathUse& use) {
  // A search of $PATH tries to start every candidate.
  if (!is_regular(use.first.kind) || access(call.path.c_str(), X_OK) != 0) return;
  std::error_code ignored;
  ++silent_starts_[std::filesystem::canonical(call.path, ignored)];
  use.is_started = true;
  start_hashing(call.path, use);
}

// An option may also come from a variable, from nvcc.profile or from a wrapper, so this looks at what each
// stage really gets.
void RunRecord::note_arguments(pid_t thread, const std::string& program) {
  const auto line = read_file("/proc/" + std::to_string(thread) + "/cmdline");
  if (!line) return refuse(line.error().message);
  if (program == "ccache") has_run_ccache_ = true;
  if (contains(*line, "-prefix-map")) renames_folders_ = true;
  // The compilers of NVIDIA's HPC SDK compile for this processor by default. GCC may have been built to do
  // so, and then tells its stages the sizes of the caches.
  if (is_among(program, "nvc++ nvc pgc++") || contains(*line, "l1-cache-size=") ||
      std::ranges::any_of(pieces_of(*line, {"\0", 1}), means_this_processor))
    is_for_this_processor_ = true;
}

PathUse* RunRecord::look_at(const std::string& path) {
  // Bazel sets $PWD to this. A stage that changes its folder is refused, so it is the same for all.
  if (constexpr std::string_view here = "/proc/self/cwd"; path.starts_with(here))
    return look_at("." + path.substr(here.size()));
  if (names_descriptor(path)) refuse("the compiler uses " + in_quotes(path));
  const bool is_temporary = path.starts_with(temporary_folder_) && !contains(path, "/../");
  if (is_temporary && (path.ends_with(".ii") || path.ends_with(".ptx"))) keep_open(path);
  if (path.empty() || is_temporary || is_machine_state(path)) return nullptr;
  const auto [place, is_new] = paths_.try_emplace(path);
  PathUse& use = place->second;
  const FileSignature signature = signature_of(path);
  if (!is_new) {
    // A file could otherwise appear for one stage, and be gone again by the end.
    if (signature != use.first.signature) use.has_changed = true;
  } else if (signature == FileSignature()) {
    // Most of these are absent, and an observer would look at each of their folders too.
    use.first.kind = access(path.c_str(), F_OK) == 0
                         ? FileObserver().observe(path, /*want_digest=*/false).kind
                         : kind_of_errno(errno);
  } else {
    use.first = FileObserver().observe(path, /*want_digest=*/false);
  }
  return &use;
}

// nvcc removes its intermediate files before it ends. kcache sees each removal before it happens, so it opens
// the file then at the latest.
void RunRecord::keep_open(const std::string& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file) {
    intermediate_files_[path] = std::move(file);
  } else if (errno != ENOENT) {
    refuse(system_failure("cannot open the compiler's intermediate file", errno).message);
  }
}

const std::string& RunRecord::program_of(pid_t thread) {
  const auto [place, is_new] = programs_.try_emplace(thread);
  std::error_code ignored;
  if (is_new)
    place->second = std::filesystem::read_symlink("/proc/" + std::to_string(thread) + "/exe", ignored);
  return place->second;
}

void RunRecord::refuse(std::string reason) {
  if (refusal_.empty()) refusal_ = std::move(reason);
}

Result<> RunRecord::check_complete() const {
  if (!refusal_.empty()) return not_cacheable(refusal_);
  for (const auto& [program, starts] : silent_starts_) {
    if (starts > 0)
      return not_cacheable("the stage " + in_quotes(program) +
                           " cannot be observed: it is a script, is linked statically or to musl, or was "
                           "started without LD_PRELOAD");
  }
  return {};
}

}  // namespace kcache::core
