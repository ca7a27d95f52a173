// The part of Lookup that resolves a request, and gets its toolkit if need be.

#include "daemon/cache/lookup.hpp"
#include "daemon/worker/confinement.hpp"

namespace kcache::core {

Result<> Lookup::on_request(Request request) {
  if (const auto accepted = accept(Awaited::request); !accepted) return accepted.error();
  if (resend_.contents && !request.contents_present()) {
    return Error{ErrorCode::invalid_argument,
                 "a request came again without the contents that were asked for"};
  }
  resolve(std::move(request));
  return {};
}

void Lookup::resolve(Request request) {
  if (const auto resolved = try_resolve(std::move(request)); !resolved) finish(resolved.error());
}

// Unless it fails, it has taken the next step.
Result<> Lookup::try_resolve(Request request) {
  if (auto valid = validate(request); !valid) return valid;
  if (request.content_size() > settings_.max_source_size) {
    return over_limit("the source, of " + format_size(request.content_size()) + ",", settings_,
                      &Settings::max_source_size);
  }
  auto choice = choose_toolkit(request, *toolkits_.list(), memo_, peer_, settings_);
  if (!choice) return choice.error();
  if (choice->key) return offer_toolkit(*choice->key, std::move(request));
  if (!choice->toolkit) {
    if (std::exchange(resend_.toolkit_digests, true))
      return Error{ErrorCode::unknown_toolkit, "the client cannot hash " + request.toolkit.front().path};
    ask(Awaited::request, resend_);
    return {};
  }
  const Toolkit& toolkit = *choice->toolkit;
  choice->toolkit->note_use(arrived_);

  if (request.adds_toolkit() && peer_.administrator && toolkit.info().origin == Origin::adopted) {
    offered_.emplace(toolkit.key(), std::move(request));
    adoptions_.promote(toolkit.key(), shared_from_this());
  } else if (request.adds_toolkit()) {
    auto output = std::make_shared<CompileOutput>();
    output->toolkit_version = toolkit.compiler().version();
    finish(Answer{toolkit.key(), has_offered_ ? Served::compiled : Served::hit, std::move(output), "", {}});
  } else {
    auto order = make_order(std::move(request), choice->toolkit, peer_.uid, settings_);
    if (!order) return order.error();
    order->rules.hides_file_name = !shows_file_name_;
    set_order(shows_file_name_ ? replanned(*order, order->rules) : std::move(*order));
    const std::string& arch = order_.request->arch;
    if (!arch.empty() && arch != default_arch && !order_.request->is_link()) {
      if (auto known = toolkit.compiler().check_arch(arch); !known) return known;
    }
    search();
  }
  return {};
}

Result<> Lookup::offer_toolkit(const Digest& key, Request request) {
  const bool anyone_may = settings_.adopt == Adopt::anyone && (peer_.administrator || can_confine_reading());
  const bool is_added = request.adds_toolkit() && peer_.administrator;
  if (!request.offers_toolkit || !(anyone_may || is_added) || std::exchange(has_offered_, true)) {
    return Error{ErrorCode::unknown_toolkit,
                 "the daemon does not have the toolkit of " + request.toolkit.front().path +
                     ". An administrator can add it with \"cachectl toolkit add\""};
  }
  auto info = describe_toolkit(request.tool(), request.toolkit, settings_);
  if (!info) return info.error();
  info->origin = is_added ? Origin::added : Origin::adopted;
  info->owner = peer_.uid;
  info->from_administrator = peer_.administrator;
  offered_.emplace(key, std::move(request));
  return adoptions_.offer(key, {shared_from_this(), std::move(*info), offered_->second.toolkit});
}

void Lookup::fetch_piece(const ToolkitQuestion& question) {
  ask(Awaited::piece, question);
}

Result<> Lookup::on_toolkit_piece(std::string piece) {
  if (const auto accepted = accept(Awaited::piece); !accepted) return accepted.error();
  if (offered_) adoptions_.supply(offered_->first, this, std::move(piece));
  return {};
}

void Lookup::adopted(const Result<>& outcome) {
  auto offered = std::exchange(offered_, std::nullopt);
  if (offered) outcome ? resolve(std::move(offered->second)) : finish(outcome.error());
}

}  // namespace kcache::core
