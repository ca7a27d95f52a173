#include "daemon/cluster/objects/object_store.hpp"

#include <algorithm>
#include <atomic>
#include <random>
#include <system_error>
#include <thread>

#include "common/base/mutex.hpp"
#include "common/base/record.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_calls_at_once = 16;
// Each try that another node wins is progress, and all the nodes of a job may save a kept folder at once.
constexpr int max_group_tries = 100;
// If a group stays the same, its writer has died, or the server's conditions do not work.
constexpr int max_tries_of_a_version = 12;
constexpr int max_exchange_tries = 4;

// Calls `call` for each index, on this thread and others that are started for it, so that one caller never
// waits for another. Returns the answers or an error, and gives up on the rest once a call is not answered.
Result<std::vector<bool>> side_by_side(size_t count, const std::function<Result<bool>(size_t)>& call) {
  std::vector<Result<bool>> results(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) {
      results[index] = call(index);
      if (!results[index] && results[index].error().code == ErrorCode::unreachable) next = count;
    }
  };
  {
    std::vector<std::jthread> helpers;
    try {
      while (helpers.size() + 1 < std::min(count, max_calls_at_once)) helpers.emplace_back(work);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the same work.
    }
    work();
  }
  Result<std::vector<bool>> answers;
  for (const Result<bool>& result : results) {
    if (!result && (answers || result.error().code == ErrorCode::unreachable)) answers = result.error();
    if (answers) answers->push_back(*result);
  }
  return answers;
}

// Nodes that have got in each other's way must not all try again at the same moment.
void back_off(int tries) {
  thread_local std::minstd_rand random(std::random_device{}());
  std::this_thread::sleep_for(
      std::chrono::milliseconds(std::uniform_int_distribution(0, 20 * tries)(random)));
}

struct Expiring {
  int64_t deadline_unix_ms = 0;
  std::string value;

  void fields(auto& archive) { archive(deadline_unix_ms, value); }
};

int64_t unix_milliseconds() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

std::optional<std::string> live_value(std::string_view bytes) {
  const auto expiring = decode_record<Expiring>(bytes);
  if (!expiring || expiring->deadline_unix_ms < unix_milliseconds()) return std::nullopt;
  return expiring->value;
}

}  // namespace

Result<> ObjectStore::get(const Names& names, const Found<std::string>& found) {
  Mutex one_at_a_time;
  const auto all = side_by_side(names.size(), [&](size_t index) -> Result<bool> {
    const auto object = read(names[index]);
    if (!object) return object.error();
    const Lock lock(one_at_a_time);
    if (const std::optional<Object>& held = *object) found(index, held->bytes);
    return true;
  });
  if (!all) return all.error();
  return {};
}

Result<size_t> ObjectStore::remove(const Names& names) {
  const auto were_there = side_by_side(names.size(), [&](size_t index) { return erase(names[index]); });
  if (!were_there) return were_there.error();
  return static_cast<size_t>(std::count(were_there->begin(), were_there->end(), true));
}

Result<std::vector<bool>> ObjectStore::has(const Names& names) {
  return side_by_side(names.size(), [&](size_t index) { return look_for(names[index], /*is_used=*/false); });
}

Result<std::vector<bool>> ObjectStore::keep(const Names& names) {
  return side_by_side(names.size(), [&](size_t index) { return look_for(names[index], /*is_used=*/true); });
}

Result<> ObjectStore::add_to_group(const std::string& name, const Member& member, size_t limit) {
  Version tried;
  int tries_of_version = 0;
  for (int tries = 1; tries <= max_group_tries; ++tries) {
    // A back end may refuse to say that an object is missing, and still let it be created.
    const auto object = read(name);
    if (!object && object.error().code != ErrorCode::io) return object.error();
    const std::optional<Object> held = object ? *object : std::nullopt;
    const Version version = held ? Version(held->version) : std::nullopt;
    if (std::exchange(tried, version) != version) {
      // The node that has just won may have added the same member, which then does not make the group grow.
      if (tries > 1 && held && with_member(held->bytes, member, SIZE_MAX).size() == held->bytes.size())
        return {};
      tries_of_version = 0;
    }
    const std::string bytes = with_member(held ? held->bytes : "", member, limit);
    if (++tries_of_version == max_tries_of_a_version) return put(name, bytes);
    const auto is_written = swap(name, version, bytes, /*is_awaited=*/false);
    if (!is_written) return is_written.error();
    if (*is_written) return {};
    back_off(tries);
  }
  return Error{ErrorCode::io, "too many nodes are writing under one key"};
}

Result<> ObjectStore::remove_from_group(const std::string& name, const Names& labels) {
  const auto object = read(name);
  if (!object) return object.error();
  const std::optional<Object>& held = *object;
  if (!held) return {};
  const auto is_written =
      swap(name, held->version, without_members(held->bytes, labels), /*is_awaited=*/false);
  return is_written ? Result<>() : is_written.error();
}

Result<> ObjectStore::get_expiring(const Names& names, const Found<std::string>& found) {
  return get(names, [&](size_t index, const std::string& bytes) {
    if (const auto value = live_value(bytes)) found(index, *value);
  });
}

Result<std::vector<bool>> ObjectStore::exchange(const std::vector<Change>& changes,
                                                std::chrono::milliseconds life) {
  return side_by_side(changes.size(), [&](size_t index) { return exchange_one(changes[index], life); });
}

Result<bool> ObjectStore::exchange_one(const Change& change, std::chrono::milliseconds life) {
  std::optional<std::string> bytes;
  if (change.value) bytes = encode_record(Expiring{unix_milliseconds() + life.count(), *change.value});
  if (!change.expected) {
    if (auto is_made = swap(change.name, std::nullopt, bytes, /*is_awaited=*/true); !is_made || *is_made)
      return is_made;
  }
  for (int tries = 1; tries <= max_exchange_tries; ++tries) {
    const auto object = read(change.name);
    if (!object) return object.error();
    const std::optional<Object>& held = *object;
    // A write whose answer was lost has been repeated, and has then found itself in the way.
    if (held && held->bytes == bytes) return true;
    const auto value = held ? live_value(held->bytes) : std::nullopt;
    const bool is_as_expected = change.expected ? value && value->starts_with(*change.expected) : !value;
    if (!is_as_expected) return false;
    auto is_made =
        swap(change.name, held ? Version(held->version) : std::nullopt, bytes, /*is_awaited=*/true);
    if (!is_made || *is_made) return is_made;
    back_off(tries);
  }
  return false;
}

}  // namespace kcache::core
