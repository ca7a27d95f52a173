#include "daemon/compile/entry_builder.hpp"

#include "common/files/name_probes.hpp"
#include "daemon/compile/provenance.hpp"

namespace kcache::core {
namespace {

struct EntryProbes {
  PathList paths;
  std::vector<ProbeOutcome> outcomes;
};

// A folder's name that the compiler was given and has not used must not keep other checkouts from the entry.
EntryProbes probes_of(const EntryBuilder::Parts& parts) {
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
EntryInfo info_of(const EntryBuilder::Parts& parts, const PathList& probes) {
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

}  // namespace

void EntryBuilder::build(Parts parts, std::function<void(const Product&, bool is_stored)> done) {
  const ResolvedRequest& resolved = parts.resolved;
  EntryProbes probes = probes_of(parts);
  EntryInfo info = info_of(parts, probes.paths);
  const Product product{result_key(info.request, info.probe_list, probes.outcomes),
                        share_output(std::move(parts.output))};

  // Nobody is given such a result. Each request starts over with its real name.
  if (resolved.needs_real_file_name(*product.output)) return done(product, false);
  if (parts.has_real_time || !resolved.tool().is_repeatable(*product.output)) {
    if (!resolved.request->is_check) ++counters_.not_stored;
    return done(product, false);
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
  auto on_stored = [this, product, user = resolved.user,
                    done = std::move(done)](const LocalTier::Stored& stored) {
    if (!stored.is_kept) ++counters_.not_stored;
    ++(counters_.*reason_for_miss(stored.entry->info, stored.relatives));
    if (cluster_ != nullptr) cluster_->publish(stored.entry, user);
    done(product, stored.is_kept);
  };
  store_.put(std::move(make_entry), resolved.user, std::move(on_stored));
}

}  // namespace kcache::core
