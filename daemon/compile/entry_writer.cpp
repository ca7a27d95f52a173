#include "daemon/compile/entry_writer.hpp"

#include <algorithm>

#include "common/files/name_probes.hpp"
#include "daemon/compile/provenance.hpp"
#include "daemon/store/labels.hpp"

namespace kcache::core {
namespace {

struct EntryProbes {
  PathList paths;
  std::vector<ProbeOutcome> outcomes;
};

// A folder's name that the compiler was given and has not used must not keep other checkouts from the entry.
EntryProbes probes_of(const EntryWriter::Parts& parts) {
  EntryProbes kept;
  std::vector<uint32_t> new_index;
  for (const std::string_view path : parts.probes) {
    ProbeOutcome outcome = parts.outcomes[new_index.size()];
    new_index.push_back(static_cast<uint32_t>(kept.outcomes.size()));
    if (path.starts_with(name_given_prefix)) continue;
    if (outcome.kind == FileKind::regular) outcome.same_as = new_index[outcome.same_as];
    kept.paths.add(path);
    kept.outcomes.push_back(outcome);
  }
  if (parts.resolved.needs_mark(parts.output, kept.paths)) {
    const Digest content = observe_name(sound_entry_mark, parts.resolved.plan.paths).digest;
    kept.paths.add(sound_entry_mark);
    kept.outcomes.push_back({FileKind::regular, static_cast<uint32_t>(kept.outcomes.size()), content, 0});
  }
  return kept;
}

// The store fills in the owner, the size and the times.
EntryInfo info_of(const EntryWriter::Parts& parts, const PathList& probes) {
  const ResolvedRequest& resolved = parts.resolved;
  EntryInfo info;
  info.request = resolved.key;
  info.probe_list = probe_list_key(probes);
  info.toolkit = resolved.toolkit->key();
  info.name = resolved.tool().entry_name(*resolved.request);
  info.arch = resolved.plan.arch;
  info.driver = resolved.driver;
  info.failed = parts.output.status != status_success;
  info.compile_ms = parts.output.compile_ms;
  return info;
}

// Returns whether a client has put an entry in place of another, which was not missing.
bool replaces_supplied(const LocalTier::Stored& stored) {
  const Entry& entry = *stored.entry;
  if (!entry.info.is_supplied() || (!entry.probes.empty() && label_in(entry.probes).empty())) return false;
  return std::ranges::any_of(stored.relatives, [&](const EntryInfo& old) {
    return old.request == entry.info.request && old.probe_list == entry.info.probe_list;
  });
}

}  // namespace

void EntryWriter::put(std::function<Entry()> make_entry, uid_t owner, bool may_publish,
                      std::function<void(const LocalTier::Stored&)> done) {
  auto on_stored = [this, owner, may_publish, done = std::move(done)](const LocalTier::Stored& stored) {
    const EntryInfo& info = stored.entry->info;
    if (!stored.is_kept) {
      ++counters_.not_stored;
    } else if (const auto count = store_counts_[info.request].lock()) {
      ++*count;
    }
    if (!replaces_supplied(stored)) ++(counters_.*reason_for_miss(info, stored.relatives));
    if (cluster_ != nullptr && may_publish) cluster_->publish(stored.entry, owner);
    done(stored);
  };
  store_.put(std::move(make_entry), owner, /*finds_relatives=*/true, std::move(on_stored));
}

void EntryWriter::put_compiled(Parts parts, std::function<void(const Product&)> done) {
  const ResolvedRequest& resolved = parts.resolved;
  EntryProbes probes = probes_of(parts);
  EntryInfo info = info_of(parts, probes.paths);
  const Product product{result_key(info.request, info.probe_list, probes.outcomes),
                        share_output(std::move(parts.output))};

  // Nobody is given such a result. Each request starts over with its real name.
  if (resolved.needs_real_file_name(*product.output)) return done(product);
  if (parts.has_real_time || !resolved.tool().is_repeatable(*product.output)) {
    if (!resolved.request->is_check) ++counters_.not_stored;
    return done(product);
  }

  // Recording the provenance hashes all of the input, so it is left to the store's thread.
  auto make_entry =
      [resolved, outcomes = std::move(probes.outcomes),
       entry = Entry{product.key, std::move(info), std::move(probes.paths), {}, product.output}]() mutable {
        record_provenance(resolved, outcomes, entry);
        if (entry.info.failed && has_made_up_name(entry.info))
          entry.guessed_kernel = resolved.tool().guess_kernel_name(*resolved.request);
        return std::move(entry);
      };
  put(std::move(make_entry), resolved.user, /*may_publish=*/true,
      [product, done = std::move(done)](const LocalTier::Stored& /*stored*/) { done(product); });
}

std::shared_ptr<const uint64_t> EntryWriter::store_count(const Digest& request) {
  std::weak_ptr<uint64_t>& known = store_counts_[request];
  auto count = known.lock();
  if (!count) known = count = std::make_shared<uint64_t>(0);
  return count;
}

void EntryWriter::tick() {
  std::erase_if(store_counts_, [](const auto& count) { return count.second.expired(); });
}

}  // namespace kcache::core
