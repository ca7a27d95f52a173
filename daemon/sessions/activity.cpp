#include "daemon/sessions/activity.hpp"

#include <algorithm>
#include <map>

#include "daemon/admin/administration.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_reported_requests = 200;
constexpr int max_reported_hits = 20;

bool may_see(const RequestLabel& request, const Peer& peer) {
  return peer.administrator ||
         (request.uid == peer.uid && (!request.scope || is_in_scope(*request.scope, peer)));
}

// Returns the state's place in the report, and its name.
std::pair<int, const char*> state_of(const ActiveRequest& request) {
  switch (request.stage) {
    case Stage::compiling: return {0, request.label->scope ? "building" : "compiling"};
    case Stage::queued: return {1, "queued"};
    case Stage::joined: return {2, "waiting"};
    case Stage::looking_up: break;
  }
  return {3, "looking up"};
}

void describe_request(const RequestLabel& request, const char* state, TimePoint now,
                      v1::ActivityResponse::Request& into) {
  into.set_uid(request.uid);
  into.set_pid(static_cast<uint32_t>(request.pid));
  into.set_tool(printable(request.tool));
  into.set_name(request.name);
  into.set_state(state);
  into.set_age_milliseconds(
      static_cast<uint64_t>(std::chrono::floor<std::chrono::milliseconds>(now - request.arrived_at).count()));
}

}  // namespace

v1::ActivityResponse Activity::report(std::vector<ActiveRequest> open, const Peer& peer,
                                      TimePoint now) const {
  v1::ActivityResponse response;
  std::erase_if(open, [&](const ActiveRequest& request) { return !may_see(*request.label, peer); });
  std::map<uid_t, v1::ActivityResponse::User> users;
  for (const ActiveRequest& request : open) {
    v1::ActivityResponse::User& user = users[request.label->uid];
    user.set_uid(request.label->uid);
    if (request.stage == Stage::compiling) user.set_compiling(user.compiling() + 1);
    if (request.stage == Stage::queued) user.set_queued(user.queued() + 1);
    if (request.stage == Stage::joined) user.set_waiting(user.waiting() + 1);
  }
  for (const auto& [uid, user] : users) *response.add_users() = user;

  const auto end = open.begin() + static_cast<ptrdiff_t>(std::min(open.size(), max_reported_requests));
  std::ranges::partial_sort(open, end, {}, [](const ActiveRequest& request) {
    return std::pair(state_of(request).first, request.label->arrived_at);
  });
  for (auto request = open.begin(); request != end; ++request)
    describe_request(*request->label, state_of(*request).second, now, *response.add_open());

  for (size_t back = 1; back <= std::min(hit_count_, hits_.size()); ++back) {
    const RequestLabel& hit = hits_[(hit_count_ - back) % hits_.size()];
    if (may_see(hit, peer) && response.hits_size() < max_reported_hits)
      describe_request(hit, "hit", now, *response.add_hits());
  }
  return response;
}

}  // namespace kcache::core
