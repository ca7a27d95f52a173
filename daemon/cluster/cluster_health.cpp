#include "daemon/cluster/cluster_health.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

constexpr std::chrono::seconds longest_pause(30);
constexpr std::chrono::milliseconds shortest_pause(500);
constexpr size_t kept_round_trips = 32;

}  // namespace

void ClusterHealth::probe_if_due() {
  if (is_up_ || clock_.now() < next_probe_.load()) return;
  const Result<> probed = store_.probe(!is_read_only_);
  const Lock lock(mutex_);
  const std::string trouble = probed ? "" : probed.error().message;
  if (probed) {
    spdlog::info("the cluster answers");
    up_since_ = clock_.now();
    ++recoveries_;
  } else if (trouble != figures_.trouble) {
    spdlog::warn("going on without the cluster: {}", printable(trouble));
  }
  figures_.trouble = trouble;
  is_up_ = static_cast<bool>(probed);
}

// A lack of an answer marks the cluster as down. A limit of kcache's own is no error of the back end.
void ClusterHealth::note_failure(const Error& error) {
  const Lock lock(mutex_);
  figures_.last_failure = error.message;
  if (error.code == ErrorCode::over_limit) return;
  // The calls that were under way when the back end went down count as one.
  if (error.code == ErrorCode::unreachable && !is_up_) return;
  ++figures_.errors;
  if (error.code == ErrorCode::unreachable) {
    is_up_ = false;
    figures_.trouble = error.message;
    const bool failed_soon = clock_.now() - up_since_ < longest_pause;
    pause_ = failed_soon ? std::clamp<Duration>(2 * pause_, shortest_pause, longest_pause) : Duration();
    next_probe_ = clock_.now() + pause_;
    spdlog::warn("going on without the cluster: {}", printable(figures_.trouble));
  } else if (error.code == ErrorCode::io) {
    const bool is_first_refusal = figures_.refusal.empty();
    figures_.refusal = error.message;
    if (is_first_refusal) spdlog::warn("the cluster refuses a command: {}", printable(error.message));
  }
}

void ClusterHealth::note_round_trip(Duration took) {
  const Lock lock(mutex_);
  round_trips_.push_back(took);
  if (round_trips_.size() > kept_round_trips) round_trips_.pop_front();
}

Duration ClusterHealth::round_trip() const {
  const Lock lock(mutex_);
  return round_trips_.empty() ? Duration() : std::ranges::min(round_trips_);
}

void ClusterHealth::note_skipped(size_t count) {
  const Lock lock(mutex_);
  figures_.skipped += count;
}

void ClusterHealth::note_published() {
  const Lock lock(mutex_);
  ++figures_.published;
  figures_.refusal.clear();
}

void ClusterHealth::note_unsent() {
  const Lock lock(mutex_);
  ++figures_.unsent;
}

ClusterHealth::Figures ClusterHealth::figures() const {
  const Lock lock(mutex_);
  Figures figures = figures_;
  figures.rejected = store_.rejected;
  figures.bytes_read = store_.bytes_read;
  figures.bytes_written = store_.bytes_written;
  return figures;
}

}  // namespace kcache::core
