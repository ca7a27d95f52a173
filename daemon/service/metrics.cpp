#include "daemon/service/metrics.hpp"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <algorithm>
#include <limits>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

constexpr size_t http_threads = 2;

void add_value(MetricFamily& family, double value, std::vector<prometheus::ClientMetric::Label> labels = {}) {
  prometheus::ClientMetric& metric = family.metric.emplace_back();
  metric.label = std::move(labels);
  metric.counter.value = metric.gauge.value = value;
}

// Adds the family for one counter. Returns the factor for its values, because Prometheus has times in
// seconds.
double add_family(std::vector<MetricFamily>& families, const std::string& prefix, const CounterInfo& info) {
  constexpr std::string_view milliseconds = "milliseconds";
  const bool is_time = info.name.ends_with(milliseconds);
  std::string name = prefix + std::string(info.name);
  if (is_time) name.replace(name.size() - milliseconds.size(), std::string::npos, "seconds");
  families.push_back({name + (info.is_gauge ? "" : "_total"),
                      std::string(info.description),
                      info.is_gauge ? MetricType::Gauge : MetricType::Counter,
                      {}});
  return is_time ? 1e-3 : 1;
}

MetricFamily histogram_family(const char* name, const char* help, const Histogram& histogram) {
  MetricFamily family{name, help, MetricType::Histogram, {}};
  prometheus::ClientMetric::Histogram& into = family.metric.emplace_back().histogram;
  into.sample_sum = histogram.sum();
  std::vector<double> bounds = histogram.bounds();
  bounds.push_back(std::numeric_limits<double>::infinity());
  for (size_t index = 0; index < bounds.size(); ++index) {
    into.sample_count += histogram.counts()[index];
    into.bucket.push_back({into.sample_count, bounds[index]});
  }
  return family;
}

// Turns the daemon's readings into metric families for each scrape. The Endpoint owns it, and the exposer's
// HTTP threads call it.
class Collector final : public prometheus::Collectable {
 public:
  explicit Collector(std::function<std::optional<Readings>()> read) : read_(std::move(read)) {}

  std::vector<MetricFamily> Collect() const override {
    std::vector<MetricFamily> families;
    const std::optional<Readings> readings = read_();
    // The scrape itself succeeds even if the event loop is stuck.
    add_value(families.emplace_back(MetricFamily{
                  "kcache_answering", "whether the daemon answers requests", MetricType::Gauge, {}}),
              readings ? 1 : 0);
    if (!readings) return families;
    for (const CounterInfo& info : counter_table) {
      const double scale = add_family(families, "kcache_", info);
      add_value(families.back(), scale * static_cast<double>(readings->counters.*info.value));
      if (std::count(std::begin(user_counters), std::end(user_counters), info.value) == 0) continue;
      add_family(families, "kcache_user_", info);
      for (const auto& [uid, counters] : readings->by_user)
        add_value(families.back(), scale * static_cast<double>(counters.*info.value),
                  {{"uid", std::to_string(uid)}});
    }
    const auto gauge = [&](const char* name, const char* help, uint64_t value) {
      add_value(families.emplace_back(MetricFamily{name, help, MetricType::Gauge, {}}),
                static_cast<double>(value));
    };
    gauge("kcache_running", "compiles that are running", readings->running);
    gauge("kcache_queued", "compiles that wait for a worker", readings->queued);
    gauge("kcache_waiting", "requests that wait for an equal one", readings->waiting);
    gauge("kcache_max_size_bytes", "the size cap of the entries", readings->max_size);
    gauge("kcache_workers", "compiles that may run at once", readings->workers);
    gauge("kcache_store_ok", "whether entries can be stored", readings->can_store ? 1 : 0);
    const Timings& timings = readings->timings;
    families.push_back(histogram_family("kcache_hit_latency_seconds",
                                        "time from a hit's arrival to its answer", timings.hit_latency));
    families.push_back(histogram_family("kcache_queue_wait_seconds",
                                        "time that a compile waited for a worker", timings.queue_wait));
    families.push_back(histogram_family("kcache_compile_seconds", "time that a worker ran", timings.compile));
    if (readings->cluster_is_up)
      gauge("kcache_cluster_up", "whether the cluster answers", *readings->cluster_is_up ? 1 : 0);
    return families;
  }

 private:
  std::function<std::optional<Readings>()> read_;
};

struct Endpoint {
  std::shared_ptr<Collector> collector;
  prometheus::Exposer exposer;
};

}  // namespace

Result<std::shared_ptr<void>> serve_metrics(const std::string& address,
                                            std::function<std::optional<Readings>()> read) {
  try {
    std::shared_ptr<Endpoint> endpoint(new Endpoint{std::make_shared<Collector>(std::move(read)),
                                                    prometheus::Exposer(address, http_threads)});
    endpoint->exposer.RegisterCollectable(endpoint->collector);
    return std::shared_ptr<void>(endpoint);
  } catch (const std::exception&) {
    return Error{ErrorCode::io, "cannot serve metrics at " + address +
                                    ": the port is in use, or the address is not one of this machine's"};
  }
}

}  // namespace kcache::core
