#pragma once

#include <algorithm>
#include <deque>
#include <map>

#include "daemon/cache/lookup.hpp"

// Stand-ins for all that a lookup waits for. None has a thread, so a test decides what happens when.
namespace kcache::testing {

using namespace core;

class FakeClock final : public Clock {
 public:
  TimePoint now() const override { return time; }
  TimePoint time;
};

class FakeLoop final : public Executor {
 public:
  void post(std::function<void()> task) override { tasks_.push_back(std::move(task)); }

  void run() {
    while (!tasks_.empty()) {
      const auto task = std::move(tasks_.front());
      tasks_.pop_front();
      task();
    }
  }

 private:
  std::deque<std::function<void()>> tasks_;
};

// Keeps entries in memory. `Kind` is LocalTier or SharedTier.
template <typename Kind>
class FakeTier : public Kind {
 public:
  explicit FakeTier(Executor& loop) : loop_(loop) {}

  void get_lists(const Digest& request,
                 std::function<void(std::shared_ptr<const ProbeLists>)> done) override {
    ++searches;
    auto lists = std::make_shared<ProbeLists>();
    for (const auto& entry : entries) {
      if (entry->info.request == request) lists->push_back({entry->info.probe_list, entry->probes, {}});
    }
    loop_.post([done, lists] { done(lists); });
  }

  void get_result(const Digest& key, std::function<void(const Tier::Found&)> done) override {
    ++results_asked_for;
    Tier::Found found;
    for (const auto& entry : entries) {
      if (entry->key == key) found = {entry->output, std::is_same_v<Kind, SharedTier> ? entry : nullptr};
    }
    loop_.post([done, found] { done(found); });
  }

  void remove(const Digest& key) override {
    std::erase_if(entries, [&](const auto& entry) { return entry->key == key; });
  }

  std::vector<std::shared_ptr<const Entry>> entries;
  int searches = 0;
  int results_asked_for = 0;

 protected:
  Executor& loop_;
};

class FakeStore final : public FakeTier<LocalTier> {
 public:
  using FakeTier::FakeTier;

  void count_missing(const std::vector<Digest>& keys, const std::function<void(size_t)>& done) override {
    const auto first = std::ranges::find_first_of(keys, entries, {}, {}, &Entry::key);
    loop_.post([done, count = static_cast<size_t>(first - keys.begin())] { done(count); });
  }

  void put(std::function<Entry()> make_entry, uid_t /*owner*/, bool /*finds_relatives*/,
           std::function<void(const Stored&)> done) override {
    loop_.post([this, make_entry, done] {
      entries.push_back(std::make_shared<const Entry>(make_entry()));
      done({entries.back(), true, {}});
    });
  }
};

class FakeCluster final : public FakeTier<SharedTier> {
 public:
  using FakeTier::FakeTier;

  bool is_up() const override { return is_answering; }
  void take_turn(const Digest& request, std::function<void(Turn)> done) override {
    reservations.push_back(request);
    waiting.push_back(std::move(done));
  }
  void publish(std::shared_ptr<const Entry> entry, uid_t /*owner*/) override {
    entries.push_back(std::move(entry));
  }

  Patience patience(uid_t /*user*/, const std::string& /*tool*/,
                    const std::vector<Digest>& /*requests*/) const override {
    return advised;
  }
  void race(const std::shared_ptr<Race>& race) override { last_race = race; }

  Patience advised = Patience::for_turn;
  std::weak_ptr<Race> last_race;
  bool is_answering = false;
  // These have asked for their turn.
  std::vector<std::function<void(Turn)>> waiting;
  std::vector<Digest> reservations;
};

// Runs nothing. A test plays the worker through each job's listener.
class FakeJobs final : public JobQueue {
 public:
  void submit(uid_t /*user*/, std::shared_ptr<Job> job, bool heavy) override {
    submitted.push_back(std::move(job));
    last_was_heavy = heavy;
  }
  void cancel(uid_t /*user*/, const std::shared_ptr<Job>& /*job*/) override { ++cancelled; }
  bool backlogged() const override { return is_backlogged; }
  bool has_idle_workers(size_t /*count*/) const override { return !is_backlogged; }

  std::vector<std::shared_ptr<Job>> submitted;
  bool last_was_heavy = false;
  int cancelled = 0;
  bool is_backlogged = false;
};

// A client that has one file, under whatever path it is asked for. It answers only when the test says so.
class FakeClient final : public Caller {
 public:
  void ask(uint64_t /*id*/, Question asked) override {
    if (question) throw std::logic_error("the client was asked two questions at once");
    question = std::move(asked);
  }

  Result<> hold(uint64_t /*id*/, Holding /*what*/, uint64_t /*bytes*/) override { return {}; }
  bool try_hold_lists(uint64_t /*id*/, const void* /*lists*/, uint64_t /*bytes*/) override { return true; }

  void finish(uint64_t /*id*/, const Result<Answer>& answer) override {
    outcome = answer ? name_of(answer->served) + (" " + answer->output->cubin)
                     : std::string(name_of(answer.error().code));
  }

  Result<> answer() {
    const Question asked = std::exchange(question, std::nullopt).value();
    if (const auto* fetch = std::get_if<FetchQuestion>(&asked)) {
      FileAnswers files;
      if (!fetch->path.empty()) files.wanted = FileAnswer{FileKind::unsettled, {}, header, 0, ""};
      return lookup->questions().on_files(files);
    }
    return lookup->questions().on_report({{FileKind::unsettled, {}, content_digest(header)}});
  }

  std::string header;
  std::shared_ptr<Lookup> lookup;
  std::optional<Question> question;
  // This is how the request was served and its code, or the name of its error. It is empty until it has
  // ended.
  std::string outcome;
};

}  // namespace kcache::testing
