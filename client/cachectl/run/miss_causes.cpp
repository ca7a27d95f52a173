#include "client/cachectl/run/miss_causes.hpp"

#include <algorithm>

#include "client/cachectl/daemons/admin_client.hpp"
#include "common/base/text.hpp"
#include "common/request/explained_misses.hpp"

namespace kcache::core {
namespace {

using Explained = v1::ExplainMissesResponse::Miss;
using Answers = std::map<std::string, Explained>;

// Returns the answers by the digits of their keys.
Result<Answers> explain(const Summary& summary) {
  std::vector<std::string> keys;
  for (const auto& [name, tool] : summary.tools)
    keys.insert(keys.end(), tool.new_keys.begin(), tool.new_keys.end());
  Answers answers;
  auto request = scoped_request<v1::ExplainMissesRequest>();
  for (size_t index = 0; index < keys.size(); ++index) {
    request.add_keys(from_hex(keys[index]).value_or(""));
    if (request.keys_size() < max_explained_misses && index + 1 < keys.size()) continue;
    const auto response = AdminClient::ask<v1::ExplainMissesResponse>("ExplainMisses", request);
    if (!response) return response.error();
    for (const Explained& miss : response->misses()) answers[to_hex(miss.key())] = miss;
    request.clear_keys();
  }
  return answers;
}

}  // namespace

std::vector<MissCause> find_miss_causes(const Summary& summary) {
  const auto answers = summary.is_refresh ? Result<Answers>() : explain(summary);
  std::map<std::string, MissCause> by_message;
  const auto add = [&](const MissCause& cause) {
    const auto [known, is_new] = by_message.try_emplace(cause.message, cause);
    if (is_new) return;
    known->second.count += cause.count;
    if (known->second.tool != cause.tool) known->second.spans_tools = true;
  };
  for (const auto& [name, tool] : summary.tools) {
    uint64_t left = tool.counts.misses;
    for (const std::string& key : tool.new_keys) {
      if (left == 0 || !answers || !answers->contains(key)) continue;
      const Explained& miss = answers->at(key);
      add({printable(miss.what()), printable(miss.detail()), 1, name, printable(miss.name()), key});
      --left;
    }
    if (left == 0) continue;
    if (summary.is_refresh) {
      add({"refresh", "the run is a refresh", left, name});
    } else if (answers) {
      add({"unknown", "no entry was stored for it", left, name});
    } else {
      add({"unknown", "the daemon gives no cause: " + answers.error().message, left, name});
    }
  }
  std::vector<MissCause> causes;
  causes.reserve(by_message.size());
  for (auto& [message, cause] : by_message) causes.push_back(std::move(cause));
  std::ranges::stable_sort(causes, std::greater(), &MissCause::count);
  return causes;
}

}  // namespace kcache::core
