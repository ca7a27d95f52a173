#include "daemon/cluster/families.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "daemon/store/entry_label.hpp"

namespace kcache::core {
namespace {

constexpr std::string_view family_kind = "family";
constexpr std::string_view details_kind = "details";

// This is room for some hundred variants of a kernel.
constexpr size_t max_family_bytes = 256 * kibibyte;
constexpr size_t max_member_name_bytes = kibibyte;
constexpr size_t max_details_in_family = kibibyte;
constexpr size_t max_details_bytes = mebibyte;

// Beyond these two, new entries go without a description.
constexpr size_t max_open_writes = 8192;
constexpr uint64_t max_waiting_detail_bytes = 64 * mebibyte;

// A description lasts for many uses of its entry, so a node need not renew each. It renews those of its first
// few entries, and then a share that differs between nodes.
constexpr uint64_t always_kept = 16;
constexpr uint64_t entries_per_kept = 4;

constexpr size_t values_per_read = 32;
constexpr size_t max_read_values = 512;
constexpr uint64_t max_read_bytes = 16 * mebibyte;

struct Details {
  std::string probes;
  Provenance provenance;

  void fields(auto& archive) { archive(probes, provenance); }
};

Families::Family family_in(std::string_view record) {
  return decode_record<Families::Family>(record).value_or(Families::Family());
}

// Removes members from the end until the rest fit, and returns the size of those.
size_t cut_family(Families::Family& family, size_t max_bytes) {
  size_t bytes = 0;
  size_t count = 0;
  for (; count < family.size(); ++count) {
    const size_t size = encode_record(family[count]).size();
    if (bytes + size > max_bytes) break;
    bytes += size;
  }
  family.resize(count);
  return bytes;
}

}  // namespace

Families::Keys Families::keys_of(const EntryInfo& info, const std::vector<std::string>& kernels, uid_t user) {
  Keys keys{Hasher().field("user", uint64_t{user}).field("source", info.source).finish()};
  if (info.is_supplied()) return keys;
  const std::string name = kernels.empty() ? file_name(info.name) : kernels.front();
  keys.push_back(Hasher().field("user", uint64_t{user}).field("name", name).finish());
  return keys;
}

Digest Families::key_of_details(const Digest& entry, uid_t user) {
  return Hasher().field("user", uint64_t{user}).field("entry", entry).finish();
}

bool Families::decode_details(std::string_view details, Entry& entry) {
  auto decoded = decode_record<Details>(details);
  if (!decoded) return false;
  entry.probes = PathList(std::move(decoded->probes));
  entry.provenance = std::move(decoded->provenance);
  return true;
}

void Families::add(const Entry& entry, uid_t user, uint64_t ticket) {
  Member member{entry.key, entry.info, "", writer_, ""};
  EntryInfo& info = member.info;
  Details details{entry.probes.packed(), entry.provenance};
  // An entry that comes straight from its compile has neither a time nor an owner.
  if (info.owners.empty()) {
    info.owners = {user};
    const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
    info.created_ns = static_cast<uint64_t>(now.count());
  }
  // An entry with several owners may have the folders of any of them.
  if (info.owners.size() > 1) {
    details.provenance.folders.clear();
    if (!info.is_supplied()) info.name = file_name(info.name);
    info.owners.resize(1);
  }
  const uid_t owner = info.owners.front();
  std::vector<std::string> kernels;
  if (!info.is_supplied()) kernels = label_of(*entry.output, entry.guessed_kernel).kernels;
  if (!kernels.empty()) member.kernel = kernels.front();
  std::string encoded = encode_record(details);
  if (encoded.size() > max_details_bytes || info.name.size() + info.arch.size() > max_member_name_bytes)
    return;

  const Lock lock(mutex_);
  if (open_tickets_.size() >= max_open_writes || waiting_detail_bytes_ > max_waiting_detail_bytes) return;
  if (encoded.size() <= max_details_in_family) {
    member.details = std::move(encoded);
  } else {
    write_details(key_of_details(entry.key, owner), std::move(encoded), ticket);
  }
  for (const Digest& key : keys_of(info, kernels, owner)) {
    const auto [waiting, is_new] = waiting_.try_emplace(key);
    waiting->second.push_back({member, ticket});
    open_tickets_.insert(ticket);
    if (is_new) threads_.post([this, key] { write_family(key); });
  }
}

void Families::keep(const std::vector<UsedEntry>& entries, uint64_t ticket) {
  const Lock lock(mutex_);
  const uint64_t phase = static_cast<uint8_t>(writer_.front());
  std::vector<UsedEntry> kept;
  for (const UsedEntry& used : entries) {
    if (++used_entries_ <= always_kept || (used_entries_ + phase) % entries_per_kept == 0)
      kept.push_back(used);
  }
  if (kept.empty() || open_tickets_.size() >= max_open_writes) return;
  open_tickets_.insert(ticket);
  threads_.post([this, kept = std::move(kept), ticket] {
    std::unordered_set<Digest, DigestHash> families;
    Keys details;
    for (const UsedEntry& used : kept) {
      const auto outline = load_outline_(used.key);
      if (!outline || outline->info.owners.empty()) continue;
      const uid_t owner = outline->info.owners.front();
      for (const Digest& key : keys_of(outline->info, outline->kernels, owner)) families.insert(key);
      if (encode_record(Details{outline->probes.packed(), outline->provenance}).size() >
          max_details_in_family)
        details.push_back(key_of_details(used.key, owner));
    }
    health_.attempt([&] { return store_.keep_values(family_kind, Keys(families.begin(), families.end())); },
                    families.size());
    health_.attempt([&] { return store_.keep_values(details_kind, details); }, details.size());
    const Lock ending(mutex_);
    open_tickets_.erase(open_tickets_.find(ticket));
  });
}

uint64_t Families::pending(uint64_t through_ticket) const {
  const Lock lock(mutex_);
  return static_cast<uint64_t>(
      std::distance(open_tickets_.begin(), open_tickets_.upper_bound(through_ticket)));
}

void Families::write_details(const Digest& key, std::string details, uint64_t ticket) {
  open_tickets_.insert(ticket);
  waiting_detail_bytes_ += details.size();
  threads_.post([this, key, details = std::move(details), ticket] {
    health_.attempt([&] { return store_.put_value(details_kind, key, details); });
    const Lock lock(mutex_);
    waiting_detail_bytes_ -= details.size();
    open_tickets_.erase(open_tickets_.find(ticket));
  });
}

void Families::write_family(const Digest& key) {
  std::vector<Waiting> added;
  for (;;) {
    {
      const Lock lock(mutex_);
      for (const Waiting& written : added) open_tickets_.erase(open_tickets_.find(written.ticket));
      added = std::exchange(waiting_.at(key), {});
      if (added.empty()) {
        waiting_.erase(key);
        return;
      }
    }
    health_.attempt([&] { return merge(key, added); });
  }
}

Result<> Families::merge(const Digest& key, const std::vector<Waiting>& added) {
  Family earlier;
  auto got = store_.get_values(
      family_kind, {key}, [&](size_t /*index*/, const std::string& record) { earlier = family_in(record); });
  // A back end may refuse to say that a value is missing, and still let it be made.
  if (!got && got.error().code != ErrorCode::io) return got;

  Family own;
  Family others;
  std::unordered_set<Digest, DigestHash> seen;
  const auto keep = [&](const Member& member) {
    if (seen.insert(member.key).second) (member.writer == writer_ ? own : others).push_back(member);
  };
  for (auto newest = added.rbegin(); newest != added.rend(); ++newest) keep(newest->member);
  std::ranges::for_each(earlier, keep);
  // A job is explained when it has ended, so its own entries must not have pushed out all the earlier ones.
  const size_t own_bytes = std::min(cut_family(own, max_family_bytes), max_family_bytes / 2);
  cut_family(own, max_family_bytes - cut_family(others, max_family_bytes - own_bytes));
  own.insert(own.end(), others.begin(), others.end());
  return store_.put_value(family_kind, key, encode_record(own));
}

Families::ByKey<std::string> Families::read(std::string_view kind, const Keys& keys) {
  ByKey<std::string> values;
  uint64_t bytes = 0;
  const size_t count = std::min(keys.size(), max_read_values);
  for (size_t first = 0; first < count && bytes < max_read_bytes; first += values_per_read) {
    const Keys some(keys.data() + first, keys.data() + std::min(first + values_per_read, count));
    const auto take = [&](size_t index, std::string value) {
      bytes += value.size();
      values[some[index]] = std::move(value);
    };
    if (!health_.attempt([&] { return store_.get_values(kind, some, take); }, some.size())) break;
    for (const Digest& key : some) values.try_emplace(key);
  }
  return values;
}

Families::ByKey<Families::Family> Families::read_families(const Keys& keys) {
  ByKey<Family> families;
  for (const auto& [key, record] : read(family_kind, keys)) families[key] = family_in(record);
  return families;
}

Families::ByKey<std::string> Families::read_details(const Keys& keys) {
  return read(details_kind, keys);
}

}  // namespace kcache::core
