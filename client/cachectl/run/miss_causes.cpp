#include "client/cachectl/run/miss_causes.hpp"

#include <algorithm>

#include "client/cachectl/daemons/admin_client.hpp"
#include "common/base/text.hpp"

namespace kcache::core {
namespace {

using Explained = v1::ExplainMissesResponse::Miss;

// The daemon takes no more in one call.
constexpr int keys_per_call = 2000;

std::string message_of(const Explained& miss) {
  const std::string& what = miss.what();
  std::string detail = printable(miss.detail());
  if (what.empty()) return "nothing like it was on this node";
  if (what == "source") return "the source has changed";
  if (what == "option") return (detail.starts_with("the ") ? "the flags are " : "the flag ") + detail;
  if (what == "name expression") return "the name expression " + detail;
  if (what == "key") return contains(detail, "another key") ? "the key is new" : "the key's part " + detail;
  if (what == "header" || what == "input" || contains(detail, " is in the code")) return detail;
  return "the " + printable(what) + " is " + detail;
}

// Returns the answers by the digits of their keys.
Result<std::map<std::string, Explained>> explain(const Summary& summary) {
  std::vector<std::string> keys;
  for (const auto& [name, tool] : summary.tools)
    keys.insert(keys.end(), tool.new_keys.begin(), tool.new_keys.end());
  std::map<std::string, Explained> answers;
  auto request = scoped_request<v1::ExplainMissesRequest>();
  for (size_t index = 0; index < keys.size(); ++index) {
    request.add_keys(from_hex(keys[index]).value_or(""));
    if (request.keys_size() < keys_per_call && index + 1 < keys.size()) continue;
    const auto response = AdminClient::ask<v1::ExplainMissesResponse>("ExplainMisses", request);
    if (!response) return response.error();
    for (const Explained& miss : response->misses()) answers[to_hex(miss.key())] = miss;
    request.clear_keys();
  }
  return answers;
}

}  // namespace

std::vector<MissCause> find_miss_causes(const Summary& summary) {
  const auto answers = explain(summary);
  std::map<std::string, MissCause> by_message;
  const auto add = [&](const MissCause& cause) {
    const auto [known, is_new] = by_message.try_emplace(cause.message, cause);
    if (!is_new) known->second.count += cause.count;
  };
  for (const auto& [name, tool] : summary.tools) {
    uint64_t left = tool.counts.misses;
    for (const std::string& key : tool.new_keys) {
      if (left == 0 || !answers || !answers->contains(key)) continue;
      const Explained& miss = answers->at(key);
      add({miss.what().empty() ? "new" : printable(miss.what()), message_of(miss), 1, name,
           printable(miss.name()), key});
      --left;
    }
    if (left == 0) continue;
    add({"unknown",
         answers ? "no entry was stored for it" : "the daemon gives no cause: " + answers.error().message,
         left, name});
  }
  std::vector<MissCause> causes;
  causes.reserve(by_message.size());
  for (auto& [message, cause] : by_message) causes.push_back(std::move(cause));
  std::ranges::stable_sort(causes, std::greater(), &MissCause::count);
  return causes;
}

}  // namespace kcache::core
