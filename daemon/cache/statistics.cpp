#include "daemon/cache/statistics.hpp"

#include <algorithm>

#include "common/base/record.hpp"

namespace kcache::core {
namespace {

// Counters are saved by name, so that a later release can have more of them.
struct SavedCounter {
  std::string name;
  uint64_t value = 0;

  void fields(auto& archive) { archive(name, value); }
};

struct SavedAccount {
  uid_t user = 0;
  // This is Account::group, which is empty for the counters of the whole user.
  std::string group;
  std::vector<SavedCounter> counters;

  void fields(auto& archive) { archive(user, group, counters); }
};

struct SavedStatistics {
  uint64_t since = 0;
  std::vector<SavedCounter> all;
  std::vector<SavedAccount> accounts;

  void fields(auto& archive) { archive(since, all, accounts); }
};

std::vector<SavedCounter> saved_form(const Counters& counters) {
  std::vector<SavedCounter> saved;
  for (const CounterInfo& info : counter_table) {
    if (!info.is_gauge && counters.*info.value != 0)
      saved.push_back({std::string(info.name), counters.*info.value});
  }
  return saved;
}

Counters restored(const std::vector<SavedCounter>& saved) {
  Counters counters;
  for (const SavedCounter& counter : saved) {
    const CounterInfo* info = std::ranges::find(counter_table, counter.name, &CounterInfo::name);
    if (info != std::end(counter_table)) counters.*info->value = counter.value;
  }
  return counters;
}

void subtract(const Counters& earlier, Counters& counters) {
  for (const CounterInfo& info : counter_table) {
    if (!info.is_gauge) counters.*info.value -= earlier.*info.value;
  }
}

void add_answer(const Result<Answer>& answer, Counters& counters) {
  if (!answer) {
    ++(is_decline(answer.error().code) ? counters.declined : counters.errors);
  } else if (answer->served == Served::compiled || answer->served == Served::missed) {
    ++counters.misses;
  } else {
    ++(answer->served == Served::hit ? counters.hits : counters.joined);
    counters.saved_milliseconds += answer->output->compile_ms;
  }
}

}  // namespace

Statistics::Statistics(std::string_view saved, const std::map<Account, Totals>& stored,
                       uint64_t now_unix_seconds)
    : since_(now_unix_seconds) {
  const auto decoded = decode_record<SavedStatistics>(saved);
  if (!decoded) return;
  since_ = decoded->since;
  all_ = restored(decoded->all);
  for (const SavedAccount& one : decoded->accounts) {
    const Account account{one.user, one.group};
    if (!account.is_supplied()) {
      by_user_[one.user] = restored(one.counters);
    } else if (stored.contains(account)) {
      by_supplied_account_[account] = restored(one.counters);
    }
  }
  all_at_start_ = all_;
  by_user_at_start_ = by_user_;
}

void Statistics::count(uid_t user, const Result<Answer>& answer) {
  if (answer && !answer->is_counted()) return;
  add_answer(answer, all_);
  add_answer(answer, by_user_[user]);
  if (!answer || !answer->account) return;
  const bool has_room = has_room_for(*answer->account, by_supplied_account_);
  add_answer(answer, by_supplied_account_[has_room ? *answer->account : Account::overflow(user)]);
}

void Statistics::zero(const Counters& elsewhere, uint64_t now_unix_seconds) {
  for (const CounterInfo& info : counter_table) {
    if (!info.is_gauge) all_.*info.value = 0;
  }
  elsewhere_at_zero_ = elsewhere;
  all_at_start_ = {};
  by_user_.clear();
  by_user_at_start_.clear();
  by_supplied_account_.clear();
  since_ = now_unix_seconds;
}

Counters Statistics::total(const Counters& elsewhere, Since since) const {
  Counters sum = all_;
  for (const CounterInfo& info : counter_table) sum.*info.value += elsewhere.*info.value;
  subtract(elsewhere_at_zero_, sum);
  if (since == Since::start) subtract(all_at_start_, sum);
  return sum;
}

std::map<uid_t, Counters> Statistics::by_user(Since since) const {
  std::map<uid_t, Counters> counters = by_user_;
  if (since == Since::zero) return counters;
  for (const auto& [user, at_start] : by_user_at_start_) subtract(at_start, counters.at(user));
  return counters;
}

std::function<std::string()> Statistics::encoder(const Counters& elsewhere) const {
  return [copy = *this, elsewhere] {
    SavedStatistics saved{copy.since_, saved_form(copy.total(elsewhere, Since::zero)), {}};
    for (const auto& [user, counters] : copy.by_user_)
      saved.accounts.push_back({user, "", saved_form(counters)});
    for (const auto& [account, counters] : copy.by_supplied_account_)
      saved.accounts.push_back({account.user, account.group, saved_form(counters)});
    return encode_record(saved);
  };
}

}  // namespace kcache::core
