#include "daemon/compile/compilation_table.hpp"

#include <algorithm>

#include "common/request/keys.hpp"

namespace kcache::core {
namespace {

// Returns null for one that is over.
std::shared_ptr<Compilation> if_under_way(const std::weak_ptr<Compilation>& known) {
  auto compilation = known.lock();
  return compilation && !compilation->is_over() ? compilation : nullptr;
}

void forget_finished(CompilationTable::WeakList& equal) {
  std::erase_if(equal, [](const auto& known) { return !if_under_way(known); });
}

}  // namespace

std::shared_ptr<Compilation> CompilationTable::start(ResolvedRequest resolved,
                                                     const std::shared_ptr<Participant>& leader,
                                                     CompileOptions options) {
  const Digest key = resolved.key;
  auto compilation = std::make_shared<Compilation>(services_, std::move(resolved), leader);
  WeakList& equal = compilations_[key];
  // A client can start and cancel thousands of compilations between two ticks, which would slow find().
  forget_finished(equal);
  equal.push_back(compilation);
  compilation->start(std::move(options));
  return compilation;
}

std::shared_ptr<Compilation> CompilationTable::find(const ResolvedRequest& resolved, const Variant& variant,
                                                    const WeakList& left, bool only_own_user) const {
  const auto equal = compilations_.find(resolved.key);
  if (equal == compilations_.end()) return nullptr;
  for (const auto& known : equal->second) {
    auto compilation = if_under_way(known);
    const auto is_this_one = [&](const auto& other) { return other.lock() == compilation; };
    if (!compilation || std::ranges::any_of(left, is_this_one)) continue;
    if (compilation->variant().differs_from(variant)) continue;
    if (only_own_user && compilation->resolved().user != resolved.user) continue;
    // Waiting at the back of another user's queue would cost this user their own turn.
    if (compilation->resolved().user == resolved.user || compilation->is_started() ||
        !services_.jobs.backlogged())
      return compilation;
  }
  return nullptr;
}

void CompilationTable::note_refusal(const Compilation& compilation) {
  const ResolvedRequest& resolved = compilation.resolved();
  const FileSource& files = compilation.files();
  std::erase(refusals_, find_refusal(resolved));
  refusals_.push_front(std::make_shared<const Refusal>(
      Refusal{resolved.user, resolved.key, services_.settings.max_files, files.probes(),
              result_key(resolved.key, {}, files.outcomes()), compilation.outcome().value().error()}));
  constexpr size_t max_refusals = 64;
  constexpr uint64_t max_bytes = 16 * mebibyte;
  uint64_t bytes = 0;
  size_t kept = 0;
  for (; kept < std::min(refusals_.size(), max_refusals); ++kept) {
    bytes += refusals_[kept]->probes.packed().size();
    if (bytes > max_bytes) break;
  }
  refusals_.resize(kept);
}

std::shared_ptr<const CompilationTable::Refusal> CompilationTable::find_refusal(
    const ResolvedRequest& resolved) const {
  for (const auto& refusal : refusals_) {
    if (refusal->user == resolved.user && refusal->request == resolved.key &&
        refusal->max_files == services_.settings.max_files)
      return refusal;
  }
  return nullptr;
}

void CompilationTable::on_snapshot(const Snapshot& snapshot) {
  for (const auto& compilation : under_way()) {
    if (compilation->could_use(snapshot)) compilation->abandon();
  }
}

void CompilationTable::tick() {
  for (auto& [request, equal] : compilations_) forget_finished(equal);
  std::erase_if(compilations_, [](const auto& equal) { return equal.second.empty(); });
  for (const auto& compilation : under_way()) compilation->tick();
}

size_t CompilationTable::waiters() const {
  size_t count = 0;
  for (const auto& compilation : under_way()) count += compilation->waiters();
  return count;
}

// The result is a copy, as a call of a compilation may start others.
std::vector<std::shared_ptr<Compilation>> CompilationTable::under_way() const {
  std::vector<std::shared_ptr<Compilation>> all;
  for (const auto& [request, equal] : compilations_) {
    for (const auto& known : equal) {
      if (auto compilation = if_under_way(known)) all.push_back(std::move(compilation));
    }
  }
  return all;
}

}  // namespace kcache::core
