#include "client/cachectl/commands/bundle_notes.hpp"

#include <fcntl.h>

#include <algorithm>
#include <map>

#include "client/cachectl/daemons/admin_client.hpp"
#include "client/cachectl/daemons/personal_daemon.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/gpu/driver.hpp"
#include "client/process/process_context.hpp"
#include "common/binary/architecture.hpp"
#include "common/files/bundle_checksum.hpp"

namespace kcache::core {
namespace {

// Counts the entries that cannot hit for one reason, and names what they are for.
struct Unfit {
  void add(const std::string& name, uint64_t count) {
    entries += count;
    names.append(names.empty() ? "" : ", ").append(name);
  }
  std::string text() const { return counted(entries, "entry is", "entries are") + " for " + names; }

  uint64_t entries = 0;
  std::string names;
};

// Programs that run on a GPU ask for that GPU's architecture, or for PTX.
Unfit for_other_archs(const v1::Targets& targets, const std::string& own) {
  Unfit unfit;
  for (const auto& [arch, count] : std::map(targets.archs().begin(), targets.archs().end())) {
    if (arch.starts_with("sm_") && arch_number(arch) != arch_number(own)) unfit.add(arch, count);
  }
  return unfit;
}

void add_scope_reason(const v1::Targets& targets, std::vector<std::string>& reasons) {
  if (targets.supplied() > 0 && targets.refuses_supplied()) {
    reasons.push_back(counted(targets.supplied(), "entry was", "entries were") +
                      " supplied by clients, but the daemon has supplied = \"off\"");
  } else if (targets.supplied_in_other_scopes() > 0) {
    reasons.push_back(counted(targets.supplied_in_other_scopes(), "entry was", "entries were") +
                      " supplied under another secret than this user's. Only programs with that KCACHE_SCOPE "
                      "can hit, unless a personal daemon serves the exporter's own from KCACHE_BUNDLES");
  }
}

void add_arch_reason(const v1::Targets& targets, const std::string& own, std::vector<std::string>& reasons) {
  if (const Unfit unfit = for_other_archs(targets, own); unfit.entries > 0)
    reasons.push_back(unfit.text() + ", but the first GPU here is " + own);
}

void print_bundle_notes(const v1::StatusResponse::Bundle& bundle) {
  if (!bundle.trouble().empty()) return print_note(bundle.path() + ": " + bundle.trouble());
  // The GPU is not looked at, as that would delay the job's start.
  for (const std::string& reason : reasons_why_nothing_hits(bundle, std::nullopt))
    print_note(bundle.path() + ": " + reason);
}

}  // namespace

std::vector<std::string> reasons_not_to_hit(const v1::Targets& targets) {
  std::vector<std::string> reasons;
  add_scope_reason(targets, reasons);
  if (const auto own = current_arch()) add_arch_reason(targets, *own, reasons);
  return reasons;
}

std::vector<std::string> reasons_why_nothing_hits(const v1::StatusResponse::Bundle& bundle,
                                                  const std::optional<std::string>& arch) {
  if (bundle.entries() == 0) return {"the bundle has no entries"};
  const v1::Targets& targets = bundle.targets();
  const uint64_t unfit_supplied =
      targets.refuses_supplied() ? targets.supplied() : targets.supplied_in_other_scopes();
  std::vector<std::string> reasons;
  if (unfit_supplied >= bundle.entries()) add_scope_reason(targets, reasons);
  if (arch && for_other_archs(targets, *arch).entries >= bundle.entries())
    add_arch_reason(targets, *arch, reasons);
  return reasons;
}

Result<v1::StatusResponse::Bundle> served_bundle(const std::string& path, const v1::StatusResponse& status,
                                                 const std::string& socket) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const std::string checksum = bundle_checksum(file.get());
  // The daemon may be that of another container, or the file may have been replaced since it started.
  const auto& bundles = status.bundles();
  auto served = std::ranges::find(bundles, path, &v1::StatusResponse::Bundle::path);
  const bool is_same_file = served != bundles.end() && served->checksum() == checksum;
  if (!is_same_file && !checksum.empty())
    served = std::ranges::find(bundles, checksum, &v1::StatusResponse::Bundle::checksum);
  if (served != bundles.end()) return *served;
  return Error{ErrorCode::not_found,
               path + " is not served, as kcached at " + socket + " was started without this file"};
}

void check_named_bundles() {
  const std::vector<std::string> paths = named_bundles();
  if (paths.empty() || disabled_bypass()) return;
  auto admin = connect_or_start();
  const auto status = admin ? admin->status() : admin.error();
  if (!status) return print_note("KCACHE_BUNDLES is not served: " + status.error().message);
  for (const std::string& path : paths) {
    if (const auto served = served_bundle(path, *status, admin->socket())) {
      print_bundle_notes(*served);
    } else {
      print_note(served.error().message + ". " + unserved_bundle_advice);
    }
  }
}

}  // namespace kcache::core
