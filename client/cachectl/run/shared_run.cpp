#include "client/cachectl/run/shared_run.hpp"

#include <algorithm>
#include <csignal>

#include "client/cachectl/daemons/personal_daemon.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/process/process_context.hpp"
#include "client/transport/job_cluster.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace kcache::core {
namespace {

// A cluster that has gone down during the job is given this long to come back.
constexpr std::chrono::seconds longest_outage(3);

// Returns false if a signal has asked this process to end meanwhile.
bool pause_briefly() {
  sigset_t ending;
  sigemptyset(&ending);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) sigaddset(&ending, number);
  const timespec pause{0, 5'000'000};
  return sigtimedwait(&ending, nullptr, &pause) < 0;
}

}  // namespace

std::optional<SharedRun> SharedRun::begin() {
  if (environment_value(cluster_variable).empty() || disabled_bypass()) return std::nullopt;
  auto run = join_cluster();
  if (run) return std::move(*run);
  print_note("nothing is shared through KCACHE_CLUSTER: " + run.error().message);
  unsetenv(cluster_variable);
  return std::nullopt;
}

Result<SharedRun> SharedRun::join_cluster() {
  pin_cluster_credentials();
  if (const auto secret = scope_secret(); !secret) return secret.error();
  if (!job_cluster())
    return Error{ErrorCode::needs_secret, "there is no secret. Set KCACHE_SCOPE, to the same on all nodes"};
  auto admin = connect_or_start();
  if (!admin) return admin.error();
  const auto status = admin->status();
  if (!status) return status.error();
  const bool is_named = find_endpoints().front().kind == Endpoint::Kind::named;
  if (status->cluster().empty())
    return Error{ErrorCode::unsupported,
                 "the daemon at " + admin->socket() + " was started without a cluster"};

  SharedRun run;
  if (auto session = ItemStream::open(admin->socket()); session && (*session)->transmit())
    run.session_ = std::move(*session);
  run.url_ = status->cluster();
  run.was_up_ = status->cluster_trouble().empty();
  run.at_start_ = counts_of(*admin);
  if (const std::string text = environment_value("KCACHE_CLUSTER_WAIT"); !text.empty()) {
    const auto wait = parse_duration(text);
    if (wait) run.longest_wait_ = *wait;
    if (!wait) print_note("KCACHE_CLUSTER_WAIT is ignored: " + wait.error().message);
  }
  std::string note = "sharing through " + run.url_;
  if (is_named) {
    note += ", with the key and the credentials of the daemon at KCACHE_SOCKET";
  } else if (environment_value("KCACHE_SCOPE").empty()) {
    note += ", with the nodes that have this user's file kcache/scope";
  }
  if (!run.was_up_) note += ", once that works: " + status->cluster_trouble();
  print_note(note);
  return run;
}

SharedRun::Counts SharedRun::counts_of(AdminClient& admin) {
  Counts counts;
  const auto stats = admin.call<v1::StatsResponse>("Stats", v1::StatsRequest());
  if (!stats) return counts;
  for (const auto& counter : stats->counters()) counts[counter.name()] = counter.value();
  return counts;
}

Result<v1::UploadsResponse> SharedRun::wait_for_uploads(AdminClient& admin) const {
  using std::chrono::milliseconds;
  const auto start = std::chrono::steady_clock::now();
  milliseconds patience = was_up_ ? longest_outage : milliseconds();
  Progress progress("sending to " + url_);
  v1::UploadsRequest request;
  for (;;) {
    auto uploads = admin.call<v1::UploadsResponse>("Uploads", request);
    if (!uploads || uploads->writes() == 0) return uploads;
    request.set_through_ticket(uploads->through_ticket());
    const auto waited = std::chrono::floor<milliseconds>(std::chrono::steady_clock::now() - start);
    if (uploads->trouble().empty()) patience = waited + longest_outage;
    if (waited >= std::min(patience, longest_wait_) || !pause_briefly()) return uploads;
    progress.show(counted(uploads->entries(), "entry", "entries") + " left");
  }
}

Json SharedRun::finish(bool summarises) const {
  // The counts stay null if no daemon is left to give them.
  Json report{{"url", url_}, {"trouble", ""}};
  for (const char* count : {"fetched", "sent", "unsent", "failed_calls", "rejected"}) report[count] = nullptr;
  auto admin = AdminClient::connect(find_endpoints());
  // A daemon that has stopped by itself has first sent what it had, and removed its socket.
  if (!admin && access(find_endpoints().back().socket.c_str(), F_OK) != 0) return report;
  const auto uploads = admin ? wait_for_uploads(*admin) : admin.error();
  if (!uploads) {
    print_note("entries may not have been sent to " + url_ + ": " + uploads.error().message);
    report["trouble"] = uploads.error().message;
    return report;
  }

  Counts counts = counts_of(*admin);
  for (const auto& [name, earlier] : at_start_) counts[name] -= std::min(counts[name], earlier);
  std::string cause = uploads->trouble();
  if (cause.empty() && counts["cluster_errors"] + counts["cluster_unsent"] > 0)
    cause = uploads->last_failure();
  const uint64_t unsent = uploads->entries() + counts["cluster_unsent"];
  if (unsent > 0) {
    if (cause.empty()) cause = "the wait has ended. KCACHE_CLUSTER_WAIT is " + format_duration(longest_wait_);
    print_note(counted(unsent, "entry was", "entries were") + " not sent to " + url_ + ": " + cause);
  } else if (counts["cluster_errors"] > 0) {
    print_note(counted(counts["cluster_errors"], "call", "calls") + " to " + url_ + " failed: " + cause);
  }
  if (counts["cluster_rejected"] > 0) {
    print_note(counted(counts["cluster_rejected"], "value", "values") + " in " + url_ +
               " could not be used, being damaged or forged");
  }
  if (summarises) {
    print_note("this node has fetched " + counted(counts["cluster_hits"], "entry", "entries") + " from " +
               url_ + ", and sent " + std::to_string(counts["cluster_published"]));
  }
  report.update({{"trouble", cause},
                 {"fetched", counts["cluster_hits"]},
                 {"sent", counts["cluster_published"]},
                 {"unsent", unsent},
                 {"failed_calls", counts["cluster_errors"]},
                 {"rejected", counts["cluster_rejected"]}});
  return report;
}

}  // namespace kcache::core
