#include "daemon/cache/build_groups.hpp"

namespace kcache::core {

std::shared_ptr<BuildGroup> BuildGroups::join(const Digest& request) {
  std::weak_ptr<BuildGroup>& known = groups_[request];
  auto group = known.lock();
  if (!group) known = group = std::make_shared<BuildGroup>();
  return group;
}

void BuildGroups::notify(std::shared_ptr<BuildGroup> group, std::shared_ptr<const Entry> supplied) {
  loop_.post([group = std::move(group), supplied = std::move(supplied)] {
    group->awaits_takeover = false;
    // The list is copied, as a member that is answered leaves it.
    for (const BuildGroup::Listener& listener : std::list(group->listeners)) listener(supplied);
  });
}

void BuildGroups::tick() {
  std::erase_if(groups_, [](const auto& known) { return known.second.expired(); });
  for (const auto& [request, group] : groups_) notify(group.lock());
}

size_t BuildGroups::waiters() const {
  size_t count = 0;
  for (const auto& [request, known] : groups_) {
    const auto group = known.lock();
    if (!group) continue;
    if (!group->builders.empty() || group->awaits_takeover)
      count += group->listeners.size() - group->builders.size();
  }
  return count;
}

}  // namespace kcache::core
