#include "daemon/search/toolkit_resolver.hpp"

#include <algorithm>

#include "common/os/sandbox_support.hpp"
#include "common/tools/tool_keys.hpp"

namespace kcache::core {
namespace {

// A lower rank is better. A cubin loads on any driver of its toolkit's major version or later, and PTX only
// on one that is at least as new.
int rank(const Toolkit& toolkit, const Request& request) {
  const int driver = version_number(request.driver);
  const int version = version_number(toolkit.compiler().version());
  const bool loads_ptx = driver == 0 || version <= driver;
  const bool loads_cubin = loads_ptx || version / 1000 == driver / 1000;
  if (!loads_cubin) return 4;
  const bool knows_arch = std::ranges::count(toolkit.compiler().architectures, arch_number(request.arch)) > 0;
  return (knows_arch ? 0 : 2) + (loads_ptx ? 0 : 1);
}

}  // namespace

void ToolkitResolver::resolve(Request request, Done done) {
  // This is read first, because it turns false only after the machine's toolkit has been added.
  const bool has_waiting = toolkits_.has_waiting_for(request);
  if (has_waiting && (needs_compiler_ || toolkits_.bundled().empty()))
    return open_waiting(std::move(request), std::move(done));
  if (request.toolkit.empty()) {
    auto own = choose_own(request);
    if (!own && has_waiting) return open_waiting(std::move(request), std::move(done));
    return done(std::move(own), std::move(request));
  }

  const auto toolkits = toolkits_.list();
  for (const auto& toolkit : *toolkits) {
    if (settings_.trust_stat && &toolkit->tool() == request.tool && toolkit->was_made_from(request.toolkit))
      return use(toolkit, std::move(request), std::move(done));
  }

  if (!fill_in_digests(request)) {
    if (!questions_.has_asked_for_toolkit_digests()) return questions_.ask_for_toolkit_digests();
    const Error error{ErrorCode::unknown_toolkit, "the client cannot hash " + request.toolkit.front().path};
    return done(error, std::move(request));
  }
  const Digest key = toolkit_key(*request.tool, request.toolkit);
  if (const auto toolkit = find_in(*toolkits, key)) return use(toolkit, std::move(request), std::move(done));
  if (!needs_compiler_ && !request.adds_toolkit) {
    if (const auto toolkit = find_in(toolkits_.bundled(), key)) return done(toolkit, std::move(request));
  }
  upload(key, std::move(request), std::move(done));
}

void ToolkitResolver::open_waiting(Request request, Done done) {
  const Tool& tool = *request.tool;
  pending_ = {Digest(), std::move(request), std::move(done)};
  uploads_.open_waiting(tool, shared_from_this());
}

// A request that names no toolkit gets the most suitable of an administrator's.
Result<std::shared_ptr<Toolkit>> ToolkitResolver::choose_own(const Request& request) const {
  std::shared_ptr<Toolkit> best;
  const auto choose_among = [&](const Toolkits::List& toolkits) {
    for (const auto& toolkit : toolkits) {
      const ToolkitInfo& info = toolkit->info();
      if (&toolkit->tool() != request.tool || info.origin == Origin::adopted) continue;
      if (info.origin == Origin::bundled && !info.from_administrator) continue;
      if (!best || rank(*toolkit, request) < rank(*best, request)) best = toolkit;
    }
  };
  choose_among(*toolkits_.list());
  if (!best && !needs_compiler_) choose_among(toolkits_.bundled());
  if (best && !request.adds_toolkit) return best;
  return Error{ErrorCode::unknown_toolkit,
               "the request names no toolkit, and the daemon has no " + request.tool->name() + " of its own"};
}

// Returns whether every file's digest was sent or is remembered.
bool ToolkitResolver::fill_in_digests(Request& request) {
  for (ToolkitFile& file : request.toolkit) {
    if (!memo_.complete(peer_, file.path, file.seen)) return false;
  }
  return true;
}

// An administrator who adds a toolkit that a user has uploaded vouches for it.
void ToolkitResolver::use(std::shared_ptr<Toolkit> toolkit, Request request, Done done) {
  const bool is_promoted =
      request.adds_toolkit && peer_.administrator && toolkit->info().origin == Origin::adopted;
  if (!is_promoted) return done(std::move(toolkit), std::move(request));
  pending_ = {toolkit->key(), std::move(request), std::move(done)};
  uploads_.promote(toolkit->key(), shared_from_this());
}

void ToolkitResolver::upload(const Digest& key, Request request, Done done) {
  const bool is_added = request.adds_toolkit && peer_.administrator;
  const bool may_be_adopted =
      settings_.adopt == Adopt::anyone && (peer_.administrator || can_confine_reading());
  if (!request.offers_toolkit || !(is_added || may_be_adopted) || has_offered_) {
    const Error error{ErrorCode::unknown_toolkit,
                      "the daemon does not have the toolkit of " + request.toolkit.front().path +
                          ". An administrator can add it with \"cachectl toolkit add\""};
    return done(error, std::move(request));
  }
  has_offered_ = true;
  auto info = describe_toolkit(*request.tool, request.toolkit, settings_);
  if (!info) return done(info.error(), std::move(request));
  info->origin = is_added ? Origin::added : Origin::adopted;
  info->owner = peer_.uid;
  info->from_administrator = peer_.administrator;

  ToolkitUploads::Offer offer{shared_from_this(), request.tool, std::move(*info), request.toolkit};
  pending_ = {key, std::move(request), std::move(done)};
  if (const auto offered = uploads_.offer(key, std::move(offer)); !offered) adopted(offered);
}

void ToolkitResolver::fetch_piece(const ToolkitQuestion& question) {
  questions_.fetch_toolkit_piece(question, [this](std::string piece) {
    if (pending_) uploads_.supply(pending_->toolkit, this, std::move(piece));
  });
}

void ToolkitResolver::adopted(const Result<>& outcome) {
  auto pending = std::exchange(pending_, std::nullopt);
  if (!pending) return;
  if (!outcome) return pending->done(outcome.error(), std::move(pending->request));
  resolve(std::move(pending->request), std::move(pending->done));
}

void ToolkitResolver::cancel() {
  if (const auto pending = std::exchange(pending_, std::nullopt)) uploads_.leave(pending->toolkit, this);
}

}  // namespace kcache::core
