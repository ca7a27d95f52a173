#pragma once

#include "daemon/base/settings.hpp"
#include "daemon/cluster/sealed_store.hpp"

namespace kcache::core {

// Returns the default of the setting `cluster_timeout` for a value of `cluster`.
std::chrono::milliseconds usual_cluster_timeout(const std::string& url);

// Opens the back end that the scheme of the setting `cluster` names, and returns null if that setting is
// empty. It is not an error if the back end does not answer.
Result<std::unique_ptr<SealedStore>> open_cluster_store(const Settings& settings);

}  // namespace kcache::core
