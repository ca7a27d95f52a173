#include "daemon/search/client_questions.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/files/name_probes.hpp"

namespace kcache::core {
namespace {

using OnObserved = std::function<void(const std::vector<Observation>&)>;

bool has_only_name_probes(const PathList& paths) {
  // A PathList is not a standard range.
  // NOLINTNEXTLINE(readability-use-anyofallof)
  for (const std::string_view path : paths) {
    if (!is_name_probe(path)) return false;
  }
  return true;
}

// Returns a callback that first puts the daemon's own answers to name probes among the client's.
OnObserved with_names(const PathMap& map, const PathList& paths, OnObserved then) {
  if (!contains(paths.packed(), name_probe_prefix)) return then;
  std::vector<std::pair<size_t, Observation>> names;
  size_t index = 0;
  for (const std::string_view path : paths) {
    if (is_name_probe(path)) names.emplace_back(index, observe_name(path, map));
    ++index;
  }
  return [names = std::move(names), then = std::move(then)](std::vector<Observation> observations) {
    for (const auto& [place, seen] : names) observations[place] = seen;
    then(observations);
  };
}

}  // namespace

void ClientQuestions::ask_for_contents() {
  resend_.contents = true;
  ask(Awaited::request, resend_);
}

void ClientQuestions::ask_for_toolkit_digests() {
  resend_.toolkit_digests = true;
  ask(Awaited::request, resend_);
}

void ClientQuestions::observe(const PathMap& map, const PathList& paths,
                              std::function<void(const Observations&)> then) {
  const auto count = static_cast<uint64_t>(std::ranges::count(paths.packed(), '\0'));
  OnObserved observed = with_names(map, paths, std::move(then));
  // The protocol promises that a kernel without files gets no question.
  if (has_only_name_probes(paths)) return observed(Observations(count));
  on_observed_ = std::move(observed);
  // The paths are in the round, in the question and in its encoding. Each gets an observation.
  if (!hold(Holding::question, 3 * map.real_size(paths) + count * sizeof(Observation))) {
    // The request counts as waiting for an answer until the Caller ends it.
    awaited_ = Awaited::report;
    return;
  }
  round_ = ProbeRound(map.to_real(paths), settings_.trust_stat);
  ask(Awaited::report, round_.question(settings_.max_file_size));
}

void ClientQuestions::fetch(FileSource::Question question, OnFiles then) {
  on_files_ = std::move(then);
  fetch_ = {std::move(question.path), settings_.max_file_size, std::move(question.guesses)};
  ask(Awaited::files, fetch_);
}

void ClientQuestions::fetch_toolkit_piece(const ToolkitQuestion& question,
                                          std::function<void(std::string)> then) {
  on_piece_ = std::move(then);
  ask(Awaited::toolkit_piece, question);
}

void ClientQuestions::give_lease(const LeaseQuestion& question, std::function<void(Supply)> then) {
  on_supply_ = std::move(then);
  max_supply_bytes_ = question.max_result_bytes;
  LeaseQuestion lease = question;
  lease.known_files = memo_.files_built_with(peer_);
  ask(Awaited::supply, std::move(lease));
}

Result<> ClientQuestions::on_request(const Request& request) {
  if (auto accepted = accept(Awaited::request); !accepted) return accepted;
  if (resend_.contents && !request.tool->has_contents(request)) {
    return Error::invalid("a request came again without the contents that were asked for");
  }
  return {};
}

Result<> ClientQuestions::on_report(Observations report) {
  if (auto accepted = accept(Awaited::report); !accepted) return accepted;
  if (is_discarded()) return {};
  const auto is_complete = round_.take(std::move(report), peer_, memo_);
  if (!is_complete) return is_complete.error();
  if (*is_complete) {
    static_cast<void>(hold(Holding::question, 0));
    // Both are taken out first, as the callback may ask the next question.
    const ProbeRound round = std::move(round_);
    std::exchange(on_observed_, nullptr)(round.observations());
  } else {
    ask(Awaited::report, round_.question(settings_.max_file_size));
  }
  return {};
}

Result<> ClientQuestions::on_files(FileAnswers files) {
  if (auto accepted = accept(Awaited::files); !accepted) return accepted;
  if (is_discarded()) return {};
  std::vector<Fetched> guessed;
  for (const std::string_view path : fetch_.guesses) {
    if (guessed.size() == files.guessed.size()) break;
    guessed.push_back(with_digest(path, std::move(files.guessed[guessed.size()])));
  }
  const bool was_wanted = !fetch_.path.empty();
  if (files.wanted.has_value() != was_wanted || guessed.size() != files.guessed.size()) {
    return Error::invalid("the files are not those that were asked for");
  }
  std::optional<Fetched> wanted;
  if (files.wanted) wanted = with_digest(fetch_.path, std::move(*files.wanted));
  std::exchange(on_files_, nullptr)(std::move(wanted), std::move(guessed));
  return {};
}

Result<> ClientQuestions::on_toolkit_piece(std::string piece) {
  if (auto accepted = accept(Awaited::toolkit_piece); !accepted) return accepted;
  if (!is_discarded()) std::exchange(on_piece_, nullptr)(std::move(piece));
  return {};
}

Result<> ClientQuestions::on_sign_of_life() {
  if (awaited_ != Awaited::supply) return Error::invalid("a client builds without a lease");
  asked_at_ = clock_.now();
  return {};
}

Result<> ClientQuestions::on_supply(Supply supply) {
  if (auto accepted = accept(Awaited::supply); !accepted) return accepted;
  // The memo learns the builder's digests, so that its first hit need not hash every file again.
  auto seen = supply.observations.begin();
  for (const std::string_view path : supply.probes) {
    if (seen == supply.observations.end()) break;
    if (seen->kind == FileKind::hashed) memo_.complete(peer_, path, *seen);
    memo_.note_built_with(peer_, *seen);
    ++seen;
  }
  std::exchange(on_supply_, nullptr)(std::move(supply));
  return {};
}

void ClientQuestions::cancel() {
  on_supply_ = nullptr;
  awaited_ = Awaited::nothing;
  on_observed_ = nullptr;
  on_files_ = nullptr;
  on_piece_ = nullptr;
  instead_ = nullptr;
}

std::optional<TimePoint> ClientQuestions::open_since() const {
  if (!is_open()) return std::nullopt;
  return asked_at_;
}

void ClientQuestions::ask(Awaited answer, Question question) {
  awaited_ = answer;
  asked_at_ = clock_.now();
  caller_.ask(id_, std::move(question));
}

Result<> ClientQuestions::accept(Awaited answer) {
  if (awaited_ != answer) return Error::invalid("an item answers no question of its request");
  awaited_ = Awaited::nothing;
  return {};
}

// If the answer that has just come is to be discarded, this also makes the call that stands in for it.
bool ClientQuestions::is_discarded() {
  const std::function<void()> instead = std::exchange(instead_, nullptr);
  if (!instead) return false;
  cancel();
  instead();
  return true;
}

// The key comes from the bytes that the worker gets, and not from what the client says of them.
Fetched ClientQuestions::with_digest(std::string_view path, FileAnswer file) {
  if (is_regular(file.kind) && !file.digest) file.digest = content_digest(file.content);
  Observation seen{file.kind, file.signature, file.digest.value_or(Digest())};
  memo_.complete(peer_, path, seen);
  return {std::move(file), seen};
}

}  // namespace kcache::core
