#pragma once

#include <pwd.h>

#include <charconv>
#include <map>

#include "common/base/result.hpp"
#include "common/base/text.hpp"

namespace kcache::core {

// Returns the uid's digits if it has no name. Names are remembered, as a site may look them up over the
// network. Only the main thread calls it.
inline const std::string& user_name(uid_t uid) {
  static std::map<uid_t, std::string> known;
  const auto [name, is_new] = known.try_emplace(uid);
  if (is_new) {
    const passwd* user = getpwuid(uid);
    name->second = user != nullptr ? user->pw_name : std::to_string(uid);
  }
  return name->second;
}

// Takes a user's name or uid.
inline Result<uid_t> parse_user(const std::string& text) {
  if (const passwd* user = getpwnam(text.c_str())) return user->pw_uid;
  uid_t uid = 0;
  if (all_digits(text) && std::from_chars(text.data(), text.data() + text.size(), uid).ec == std::errc())
    return uid;
  return Error::invalid(in_quotes(text) + " is neither the name of a user nor a uid");
}

}  // namespace kcache::core
