#include "daemon/compile/file_source.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/files/include_lines.hpp"
#include "common/files/name_probes.hpp"
#include "common/tools/snapshot_rules.hpp"

namespace kcache::core {

namespace {

constexpr size_t max_guess_bytes = 256 * kibibyte;
// A probe takes about this much memory apart from its path.
constexpr uint64_t bytes_per_probe = 256;

Result<> check_faithful(const PathMap& paths, std::string_view path) {
  if (paths.is_faithful(path)) return {};
  return Error::unsupported("the include " + in_quotes(paths.to_real(path)) +
                            " goes up too many folders for portable paths. Use exact paths");
}

}  // namespace

FileSource::FileSource(const ResolvedRequest& resolved, const Settings& settings, const Clock& clock)
    : resolved_(resolved),
      settings_(settings),
      clock_(clock),
      outcomes_(resolved.keys_file_times()),
      prefetcher_(resolved.include_folders(), absent_directories_) {}

void FileSource::start_from(const Snapshot& snapshot, const std::vector<Observation>& files) {
  probes_ = snapshot.probes;
  identities_ = snapshot.identities;
  may_test_for_files_ = snapshot.may_test_for_files;
  for (const std::string_view path : snapshot.probes) {
    const size_t index = outcomes().size();
    const Observation& seen = files.at(index);
    prefetcher_.note_known(path, seen.kind);
    if (outcomes_.add(seen).kind != FileKind::regular) continue;
    ++regular_files_;
    identity_of_inode_[{seen.signature.device, seen.signature.inode}] = identities_[index];
    last_identity_ = std::max(last_identity_, identities_[index]);
  }
}

void FileSource::describe(Snapshot& snapshot) const {
  snapshot.probes = probes_;
  snapshot.outcomes = outcomes();
  snapshot.identities = identities_;
  snapshot.has_probes = true;
  snapshot.may_test_for_files = may_test_for_files_ || resolved_.tool().snapshot_rules()->may_test_for_files(
                                                           *resolved_.request, snapshot.prefix.size());
}

Result<> FileSource::note_passed(const PathList& paths) {
  for (const std::string_view path : paths) {
    Offer found{{FileKind::absent, {}, {}}, 0};
    if (const auto offered = offers_.extract(std::string(path))) {
      found = offered.mapped();
    } else if (absent_directories_.find(path).empty()) {
      return Error::unsupported("the worker took a file for absent without asking");
    }
    if (auto added = add_probe(path, found, clock_.now()); !added) return added;
  }
  return {};
}

Result<> FileSource::note_wanted(std::string path) {
  if (wanted_ || path.empty()) return Error::unsupported("the worker asked out of turn");
  if (auto faithful = check_faithful(resolved_.plan.paths, path); !faithful) return faithful;
  if (is_name_probe(path)) {
    const Observation seen = observe_name(path, resolved_.plan.paths);
    arrived_ = Fetched{{seen.kind, seen.signature, name_at(path, resolved_.plan.paths), 0, ""}, seen};
  }
  // Most sources have few includes of their own, and a guess from them would only take time.
  constexpr uint32_t many_waits = 64;
  if (const SnapshotRules* rules = resolved_.tool().snapshot_rules();
      ++waits_ == many_waits && rules != nullptr)
    prefetcher_.learn_from_source(resolved_.plan.invocation.name, rules->text(*resolved_.request));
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
  Question question{wanted_ ? paths.to_real(*wanted_) : "", {}};
  // Long folders make guesses large. Those that are left out count as unanswered, and are asked again later.
  for (const std::string_view guess : guesses) {
    question.guesses.add(paths.to_real(guess));
    if (question.guesses.packed().size() > max_guess_bytes) break;
  }
  return question;
}

void FileSource::take_answer(std::optional<Fetched> wanted, std::vector<Fetched> guessed) {
  is_question_open_ = false;
  if (wanted && wanted_) prefetcher_.note_known(*wanted_, wanted->file.kind);
  prefetcher_.take_answers(std::move(guessed));
  if (!wanted || !wanted_) return;
  prefetcher_.learn_from_wanted(*wanted_, wanted->file);
  arrived_ = std::move(wanted);
}

std::optional<FileSource::Delivery> FileSource::next_delivery() {
  if (!wanted_) return std::nullopt;
  if (!arrived_ && !prefetcher_.has(*wanted_)) return std::nullopt;
  waited_ += clock_.now() - wanted_since_;
  const std::string path = std::move(*wanted_);
  wanted_.reset();
  return deliver(path, std::exchange(arrived_, std::nullopt));
}

std::optional<TimePoint> FileSource::waiting_since() const {
  if (!wanted_) return std::nullopt;
  return wanted_since_;
}

Duration FileSource::time_waited() const {
  return wanted_ ? waited_ + (clock_.now() - wanted_since_) : waited_;
}

// The worker gets all that has arrived, which saves it from asking for each file.
FileSource::Delivery FileSource::deliver(const std::string& path, std::optional<Fetched> arrived) {
  Prefetcher::Stock guessed = prefetcher_.take_all();
  if (auto own = guessed.extract(path); own && !arrived) arrived = std::move(own.mapped());
  Fetched& wanted = arrived.value();
  if (wanted.file.kind == FileKind::unknown) return Error::unsupported(wanted.file.error);
  // It is too late to show the real name, and a snapshot could bring the header to a program with a stand-in.
  const bool is_named_program =
      path == resolved_.plan.invocation.name && !resolved_.plan.paths.hides_file_name();
  if (!is_named_program && reads_file_name(wanted.file.content))
    return Error::unsupported(in_quotes(resolved_.plan.paths.to_real(path)) + " uses __builtin_FILE_NAME()");
  if (auto added = add_probe(path, {wanted.seen, wanted.file.content.size()}, wanted_since_); !added)
    return added.error();

  std::vector<ServedFile> files;
  for (auto& [guessed_path, fetched] : guessed) {
    if (reads_file_name(fetched.file.content)) continue;
    offers_[guessed_path] = {fetched.seen, fetched.file.content.size()};
    files.push_back(offer(guessed_path, std::move(fetched)));
  }
  files.push_back(offer(path, std::move(wanted)));
  return files;
}

ServedFile FileSource::offer(const std::string& path, Fetched fetched) {
  ServedFile served;
  served.path = path;
  served.kind = fetched.file.kind;
  served.absent_directory = absent_directory(path, fetched.file);
  if (!served.absent_directory.empty() && !absent_directories_.add(served.absent_directory))
    served.absent_directory.clear();
  if (!is_regular(served.kind)) return served;
  served.kind = FileKind::regular;
  served.identity = identity_of(fetched.seen);
  if (resolved_.plan.invocation.file_times) served.mtime_seconds = fetched.seen.signature.mtime_seconds();
  served.content = std::move(fetched.file.content);
  const SnapshotRules* rules = resolved_.tool().snapshot_rules();
  may_test_for_files_ =
      may_test_for_files_ || (rules != nullptr && rules->may_test_for_files(served.content));
  return served;
}

Result<> FileSource::add_probe(std::string_view path, const Offer& offer, TimePoint wanted_since) {
  const PathMap& paths = resolved_.plan.paths;
  const FileKind kind = offer.seen.kind;
  if (auto faithful = check_faithful(paths, path); !faithful) return faithful;
  if (kind == FileKind::too_large || offer.bytes > settings_.max_file_size)
    return over_limit("the file " + in_quotes(paths.to_real(path)), settings_, &Settings::max_file_size);

  held_bytes_ += bytes_per_probe + 2 * path.size();
  if (resolved_.request->trace) {
    const std::string shown(last_bytes(paths.to_real(path), kibibyte));
    held_bytes_ += 2 * shown.size();
    timeline_.add("fetch", shown, wanted_since, clock_.now());
  }
  prefetcher_.note_used(offer.bytes);
  probes_.add(path);
  outcomes_.add(offer.seen);
  identities_.push_back(identity_of(offer.seen));
  if (is_regular(kind)) ++regular_files_;
  if (has_too_many_files())
    return over_limit("the number of files that the compile reads", settings_, &Settings::max_files);
  return {};
}

uint64_t FileSource::identity_of(const Observation& seen) {
  if (!is_regular(seen.kind)) return 0;
  uint64_t& identity = identity_of_inode_[{seen.signature.device, seen.signature.inode}];
  if (identity == 0) identity = ++last_identity_;
  return identity;
}

// If the client says that a whole directory above the path is absent, this returns that directory. The worker
// then does not ask for anything else below it.
std::string FileSource::absent_directory(const std::string& path, const FileAnswer& file) const {
  const size_t length = file.absent_prefix;
  if (file.kind != FileKind::absent || length == 0) return "";
  const std::string real_path = resolved_.plan.paths.to_real(path);
  if (length >= real_path.size() || real_path[length] != '/') return "";
  return std::string(resolved_.plan.paths.prefix_of(path, length + 1));
}

}  // namespace kcache::core
