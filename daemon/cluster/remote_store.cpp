#include "daemon/cluster/remote_store.hpp"

#include <unordered_set>

#include "common/base/record.hpp"

namespace kcache::core {

Result<std::vector<bool>> RemoteStore::has(const Names& names) {
  std::vector<bool> are_there(names.size());
  const auto read = get(names, [&](size_t index, const std::string& /*sealed*/) { are_there[index] = true; });
  if (!read) return read.error();
  return are_there;
}

// A damaged group reads as one empty member, which the cipher rejects.
Result<> RemoteStore::get_groups(const Names& names, const Found<Group>& found) {
  return get(names, [&](size_t index, const std::string& bytes) {
    found(index, decode_record<Group>(bytes).value_or(Group(1)));
  });
}

std::string RemoteStore::with_member(std::string_view earlier, const Member& member, size_t limit) {
  Group group{member};
  const Group others = decode_record<Group>(earlier).value_or(Group());
  for (const Member& other : others) {
    if (!other.label.empty() && other.label != member.label && group.size() < limit) group.push_back(other);
  }
  return encode_record(group);
}

Result<> RemoteStore::add_to_group(const std::string& name, const Member& member, size_t limit) {
  std::string earlier;
  auto read = get({name}, [&](size_t /*index*/, const std::string& bytes) { earlier = bytes; });
  if (!read) return read;
  return put(name, with_member(earlier, member, limit));
}

std::string RemoteStore::without_members(std::string_view earlier, const Names& labels) {
  const std::unordered_set<std::string_view> unwanted(labels.begin(), labels.end());
  Group group = decode_record<Group>(earlier).value_or(Group());
  std::erase_if(group, [&](const Member& member) { return unwanted.contains(member.label); });
  return encode_record(group);
}

Result<> RemoteStore::remove_from_group(const std::string& name, const Names& labels) {
  std::string earlier;
  auto read = get({name}, [&](size_t /*index*/, const std::string& bytes) { earlier = bytes; });
  if (!read) return read;
  return put(name, without_members(earlier, labels));
}

Result<> RemoteStore::probe(const std::string& name, bool /*with_write*/) {
  return get({name}, [](size_t /*index*/, const std::string& /*sealed*/) {});
}

Result<> RemoteStore::list(const std::string& /*prefix*/,
                           const std::function<Result<>(const Names&)>& /*visit*/) {
  return Error{ErrorCode::unsupported, "this kind of cluster cannot list its entries. Purge them by key"};
}

}  // namespace kcache::core
