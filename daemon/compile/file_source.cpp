#include "daemon/compile/file_source.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

bool is_same_file(const Observation& one, const Observation& other) {
  if (!is_regular(one.kind) || !is_regular(other.kind)) return one.kind == other.kind;
  return one.digest == other.digest && one.signature.device == other.signature.device &&
         one.signature.inode == other.signature.inode;
}

}  // namespace

FileSource::FileSource(const ResolvedRequest& resolved, const Settings& settings, const Clock& clock)
    : resolved_(resolved),
      settings_(settings),
      clock_(clock),
      outcomes_(resolved.plan.invocation.file_times),
      prefetcher_(resolved.tool().include_folders(resolved.plan.invocation)) {}

void FileSource::start_from(const Pch& pch, const std::vector<Observation>& files) {
  probes_ = pch.probes;
  for (const std::string_view path : pch.probes) {
    const size_t index = outcomes().size();
    pch_probes_[path] = {index, files.at(index)};
    if (outcomes_.add(files[index]).kind == FileKind::regular) ++regular_files_;
  }
}

Result<> FileSource::note_absent(const PathList& absent) {
  for (const std::string_view path : absent) {
    const auto holds_path = [&](const std::string& directory) { return path.starts_with(directory); };
    if (std::ranges::none_of(absent_directories_, holds_path)) {
      return Error{ErrorCode::unsupported, "the worker took a file for absent without asking"};
    }
    if (pch_probes_.contains(path)) continue;
    probes_.add(path);
    outcomes_.add({FileKind::absent, {}, {}});
  }
  return {};
}

Result<> FileSource::note_wanted(std::string path) {
  if (wanted_ || path.empty()) return Error{ErrorCode::unsupported, "the worker asked out of turn"};
  const PathMap& paths = resolved_.plan.paths;
  if (!paths.is_faithful(path)) {
    return Error{ErrorCode::unsupported, "the include " + in_quotes(paths.to_real(path)) +
                                             " goes up too many folders for portable paths. Use exact paths"};
  }
  wanted_ = std::move(path);
  wanted_since_ = clock_.now();
  return {};
}

std::optional<FileSource::Question> FileSource::next_question() {
  if (is_question_open_) return std::nullopt;
  const PathList guesses = prefetcher_.next_guesses();
  if (!wanted_ && guesses.empty()) return std::nullopt;
  is_question_open_ = true;
  const PathMap& paths = resolved_.plan.paths;
  return Question{wanted_ ? paths.to_real(*wanted_) : "", paths.to_real(guesses)};
}

void FileSource::take_answer(std::optional<Fetched> wanted, std::vector<Fetched> guessed) {
  is_question_open_ = false;
  prefetcher_.stock(std::move(guessed));
  if (!wanted || !wanted_) return;
  prefetcher_.learn(*wanted_, wanted->file);
  arrived_ = std::move(wanted);
}

std::optional<FileSource::Delivery> FileSource::next_delivery() {
  if (!wanted_) return std::nullopt;
  std::optional<Fetched> fetched = std::exchange(arrived_, std::nullopt);
  if (!fetched) fetched = prefetcher_.take(*wanted_);
  if (!fetched) return std::nullopt;
  waited_ += clock_.now() - wanted_since_;
  const std::string path = std::move(*wanted_);
  wanted_.reset();
  return deliver(path, std::move(*fetched));
}

std::optional<TimePoint> FileSource::waiting_since() const {
  if (!wanted_) return std::nullopt;
  return wanted_since_;
}

Duration FileSource::time_waited() const {
  return wanted_ ? waited_ + (clock_.now() - wanted_since_) : waited_;
}

FileSource::Delivery FileSource::deliver(const std::string& path, Fetched fetched) {
  const std::string real_path = resolved_.plan.paths.to_real(path);
  if (const auto checked = check_limits(fetched.file, real_path); !checked) return checked.error();
  if (resolved_.request->trace) timeline_.add("fetch", real_path, wanted_since_, clock_.now());
  if (recording_ && !recording_->add(path, fetched)) recording_.reset();

  const auto earlier = pch_probes_.find(path);
  const bool is_new = earlier == pch_probes_.end();
  if (is_new) {
    probes_.add(path);
    if (outcomes_.add(fetched.seen).kind == FileKind::regular) ++regular_files_;
  } else if (!is_same_file(earlier->second.seen, fetched.seen)) {
    return Interruption{"a header changed during the compile", Interruption::Cause::unfit_pch};
  }
  const ProbeOutcome& outcome = is_new ? outcomes().back() : outcomes()[earlier->second.index];
  if (has_other_name_in_pch(outcome))
    return Interruption{"a precompiled header knows its files by one name only",
                        Interruption::Cause::unfit_pch};

  ServedFile served{outcome.kind,
                    outcome.same_as,
                    outcome.mtime_seconds,
                    {},
                    note_absent_directory(path, real_path, fetched.file)};
  if (is_regular(fetched.file.kind)) served.content = std::move(fetched.file.content);
  return served;
}

Result<> FileSource::check_limits(const FileAnswer& file, const std::string& real_path) const {
  if (file.kind == FileKind::unknown) return Error{ErrorCode::unsupported, file.error};
  if (file.kind == FileKind::too_large || file.content.size() > settings_.max_file_size) {
    return over_limit("the file " + in_quotes(real_path), settings_, &Settings::max_file_size);
  }
  if (is_regular(file.kind) && regular_files_ >= settings_.max_files) {
    return over_limit("the number of files that the compile reads", settings_, &Settings::max_files);
  }
  return {};
}

// The compiler would read such a file again in spite of its #pragma once.
bool FileSource::has_other_name_in_pch(const ProbeOutcome& outcome) const {
  if (outcome.kind != FileKind::regular || outcome.same_as >= pch_probes_.size()) return false;
  return std::ranges::any_of(outcomes(), [&](const ProbeOutcome& other) {
    return &other != &outcome && other.kind == FileKind::regular && other.same_as == outcome.same_as;
  });
}

// If the client says that a whole directory above the path is absent, this returns that directory. The worker
// then does not ask for anything else below it.
std::string FileSource::note_absent_directory(const std::string& path, const std::string& real_path,
                                              const FileAnswer& file) {
  const size_t length = file.absent_prefix;
  const bool names_directory = length > 0 && length < real_path.size() && real_path[length] == '/';
  if (file.kind != FileKind::absent || !names_directory ||
      absent_directories_.size() >= max_absent_directories)
    return "";
  std::string directory(resolved_.plan.paths.prefix_of(path, length + 1));
  absent_directories_.insert(directory);
  if (recording_) recording_->absent_directories.push_back(directory);
  return directory;
}

}  // namespace kcache::core
