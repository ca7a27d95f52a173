// The part of Lookup that leads a compile or waits for one.

#include <algorithm>

#include "common/text.hpp"
#include "daemon/cache/lookup.hpp"

namespace kcache::core {
namespace {

constexpr int most_interruptions = 3;

Error needs_real_name(const std::string& name) {
  return {ErrorCode::unsupported,
          "NVRTC may take " + in_quotes(name) + " for another file by its name. Use exact paths"};
}

// Those that NVRTC finds without a probe.
std::optional<std::string> namesake_in_memory(const Order& order) {
  const Request& request = *order.request;
  for (const auto& set : request.header_sets) {
    for (const Header& header : set->headers) {
      if (order.plan.paths.may_name_program(header.name)) return header.name;
    }
  }
  const bool is_named = order.plan.paths.may_name_program(request.name) &&
                        contains(request.source.text, '/' + file_name(request.name) + '>');
  return is_named ? std::optional(request.name) : std::nullopt;
}

}  // namespace

void Lookup::take_off() {
  if (const auto name = namesake_in_memory(order_)) return finish(needs_real_name(*name));
  if (likely_needs_real_file_name(order_)) return show_file_name();
  PrecompiledHeaders& precompiled = flights_.precompiled();
  if (!pchs_) {
    outfit_.prefix = avoids_pch_ ? std::nullopt : precompiled.prefix_key_of(order_);
    pchs_ = outfit_.prefix ? precompiled.find(*outfit_.prefix, order_) : std::vector<std::shared_ptr<Pch>>();
    std::erase_if(*pchs_,
                  [&](const auto& pch) { return pch->owner != peer_.uid && !may_be_shown(pch->probes); });
    std::reverse(pchs_->begin(), pchs_->end());
  }
  if (!outfit_.pch && !pchs_->empty()) {
    const PathList& probes = pchs_->back()->probes;
    return probes.empty() ? try_pch({}) : survey(probes, &Lookup::try_pch);
  }
  pchs_.reset();
  leading_ = true;
  boarded_ = Flight::Clock::now();
  flight_ = flights_.start(order_, shared_from_this(),
                           std::exchange(outfit_, {outfit_.heavy, outfit_.needs_time, {}, {}, {}}));
}

void Lookup::try_pch(const std::vector<Observation>& observations) {
  OutcomeLog log(false);
  for (const Observation& seen : observations) log.add(seen);
  if (log.outcomes() == pchs_->back()->outcomes) {
    outfit_.pch = pchs_->back();
    outfit_.pch_files = observations;
  }
  pchs_->pop_back();
  miss();
}

void Lookup::fetch(std::string real_path, PathList real_guesses) {
  fetch_ = {std::move(real_path), settings_.max_file_size, std::move(real_guesses)};
  ask(Awaited::file, fetch_);
}

Result<> Lookup::on_files(FileAnswers files) {
  const auto current = accept(Awaited::file);
  if (!current) return current.error();
  if (!*current) return {};
  std::vector<Fetched> guessed;
  for (const std::string_view path : fetch_.guesses) {
    if (guessed.size() < files.guessed.size())
      guessed.push_back(digest_of(path, std::move(files.guessed[guessed.size()])));
  }
  if (files.wanted.has_value() == fetch_.path.empty() || guessed.size() != files.guessed.size()) {
    return Error{ErrorCode::invalid_argument, "the files are not those that were asked for"};
  }
  auto wanted = files.wanted ? std::optional(digest_of(fetch_.path, std::move(*files.wanted))) : std::nullopt;
  std::shared_ptr(flight_)->supply(std::move(wanted), std::move(guessed));
  return {};
}

// The key comes from the bytes that the worker gets, not from what the client says of them.
Fetched Lookup::digest_of(std::string_view path, FileAnswer file) {
  Observation seen{file.kind, file.signature,
                   is_regular(file.kind) ? content_digest(file.content) : Digest()};
  memo_.complete(peer_, path, seen);
  return {std::move(file), seen};
}

void Lookup::follow() {
  if (!flight_) return;
  if (!leading_) {
    if (awaits_client()) return;
    const PathList news(flight_->probes().packed().substr(shown_bytes_));
    shown_bytes_ += news.packed().size();
    if (flight_->order().user != peer_.uid && !may_be_shown(news)) return leave_flight();
    if (!news.empty()) return survey(news, &Lookup::compare);
  }
  if (!flight_->landing()) return;
  const Result<Flight::Landing> landing = *flight_->landing();
  if (!landing) return finish(landing.error());
  if (const auto path = order_.plan.paths.namesake_in(flight_->probes(), flight_->outcomes()))
    return finish(needs_real_name(*path));
  if (needs_real_file_name(order_, *landing->output)) return show_file_name();
  answer(order_, landing->key, landing->output, leading_ ? Served::compiled : Served::joined);
}

void Lookup::compare(const std::vector<Observation>& observations) {
  for (const Observation& seen : observations) {
    const Outcome& leaders = flight_->outcomes().at(matched_->outcomes().size());
    if (matched_->add(seen) != leaders) return leave_flight();
  }
  // While the compile runs, the next probes wait for the next tick, to come in a batch.
  if (flight_->landing()) follow();
}

void Lookup::leave_flight() {
  left_.push_back(flight_);
  std::exchange(flight_, nullptr)->leave(this);
  miss();
}

void Lookup::start_over(const Interruption* interruption) {
  if (!flight_) return;
  flight_.reset();
  if (interruption != nullptr) {
    outfit_.heavy = outfit_.heavy || interruption->for_memory;
    outfit_.needs_time = outfit_.needs_time || interruption->for_time;
    // What has the time in it will not be stored, so no other node gains by waiting for it.
    if (interruption->for_time) drop_lease();
    const bool is_expected = interruption->for_pch || interruption->for_time;
    avoids_pch_ = avoids_pch_ || is_expected;
    if (!is_expected && ++interruptions_ == most_interruptions)
      return finish(Error{ErrorCode::busy, interruption->reason});
  }
  question_is_stale_ = awaits_client();
  if (!question_is_stale_) miss();
}

}  // namespace kcache::core
