#pragma once

#include <kcache/build.hpp>
#include <kcache/link.hpp>
#include <kcache/reports.hpp>

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <type_traits>
#include <vector>

namespace kcache {

// These are the settings of a Client. kcache_client_options in kcache.h explains each of them.
struct Options {
  std::string socket;
  bool fallback = true;
  bool start_daemon = false;
  size_t memo_capacity = 5000;
  std::chrono::milliseconds timeout = std::chrono::minutes(15);
  std::function<void(std::string_view line)> log;
  // An exception from this function cancels too.
  std::function<bool()> should_cancel = {};
};

namespace detail {

inline uint64_t milliseconds_in(std::chrono::milliseconds time) {
  return time.count() > 0 ? static_cast<uint64_t>(time.count()) : 0;
}

}  // namespace detail

enum class Memo : unsigned { use = 0, bypass = KCACHE_BYPASS_MEMO };

// Represents a compile or a link that Client::start() has begun. The caller owns it, and copies share the
// work. Any thread may use it.
class Pending {
 public:
  // These two return whether get() would return at once.
  bool ready() const noexcept { return kcache_pending_is_ready(pending_.get()) != 0; }
  bool wait_for(std::chrono::milliseconds timeout) const noexcept {
    return kcache_pending_wait_for(pending_.get(), detail::milliseconds_in(timeout)) != 0;
  }

  // Makes get() throw KCACHE_CANCELLED, also on other threads, unless the work has been found ready.
  void cancel() const { detail::check(kcache_pending_cancel(pending_.get())); }

  // Waits for the compile, and throws as Client::compile() does.
  Program get() const {
    Program program;
    program.check(kcache_pending_wait(pending_.get(), program.program_.out()));
    return program;
  }

 private:
  friend class Client;
  std::shared_ptr<kcache_pending> pending_;
};

// Compiles and links through the cache. The caller owns it, and should keep one for the life of the process,
// because it holds the connections and the memo. Copies share those. Any thread may use it at any time.
class Client {
 public:
  Client() : Client(Options()) {}

  // Creating a client does no I/O.
  explicit Client(const Options& options) {
    auto kept = std::make_shared<Options>(options);
    kcache_client_options plain{};
    plain.size = sizeof plain;
    plain.socket = options.socket.empty() ? nullptr : detail::c_string(options.socket);
    plain.no_fallback = options.fallback ? 0 : 1;
    plain.start_daemon = options.start_daemon ? 1 : 0;
    plain.memo_capacity = options.memo_capacity;
    plain.timeout_milliseconds = detail::milliseconds_in(options.timeout);
    plain.log = options.log ? call_log : nullptr;
    plain.log_context = &kept->log;
    plain.should_cancel = options.should_cancel ? call_should_cancel : nullptr;
    plain.cancel_context = &kept->should_cancel;
    kcache_client* client = nullptr;
    detail::check(kcache_client_create(&plain, &client));
    client_.reset(client, Release{std::move(kept)});
  }

  Program compile(const Source& source) const {
    Program program;
    program.check(kcache_compile(handle(), source.handle(), program.program_.out()));
    return program;
  }

  // Returns one program for each source, in order. A source that fails does not throw: check Program::ok().
  std::vector<Program> compile_all(const std::vector<Source>& sources) const {
    return build_all(kcache_compile_all, sources);
  }
  std::vector<Program> link_all(const std::vector<Link>& links) const {
    return build_all(kcache_link_all, links);
  }

  Pending start(const Source& source) const { return start_with(kcache_start, source); }
  Pending start_link(const Link& link) const { return start_with(kcache_link_start, link); }

  Program link(const Link& link) const {
    Program program;
    program.check(kcache_link_run(handle(), link.handle(), program.program_.out()));
    return program;
  }

  // Returns the program that the memo has under this signature for the current device. On a miss, it calls
  // `build`, which must return the program's Source or Link. `build` is not kept after the call.
  template <typename Build>
  Program program(std::string_view signature, Build&& build, Memo memo = Memo::use) const {
    Builder<Build> builder{build, nullptr};
    Program program;
    const kcache_status status =
        builder.find_program(handle(), signature.data(), signature.size(), static_cast<unsigned>(memo),
                             builder.call, &builder, program.program_.out());
    if (builder.thrown) std::rethrow_exception(builder.thrown);
    program.check(status);
    return program;
  }

  // Returns the same as program(signature, build).kernel(name), and is fast enough to call before each
  // launch.
  template <typename Build>
  Kernel kernel(std::string_view signature, const char* name, Build&& build, Memo memo = Memo::use) const {
    Builder<Build> builder{build, nullptr};
    kcache_kernel* kernel = nullptr;
    const kcache_status status =
        builder.find_kernel(handle(), signature.data(), signature.size(), static_cast<unsigned>(memo),
                            builder.call, &builder, name, &kernel);
    if (status != KCACHE_OK) fail(status, builder.thrown);
    return Kernel(kernel);
  }

  template <typename Build>
  Kernel kernel(std::string_view signature, const std::string& name, Build&& build,
                Memo memo = Memo::use) const {
    return kernel(signature, name.c_str(), build, memo);
  }

  // Returns the files that `build` makes, and calls it only on a miss. It returns Files, and takes nothing or
  // a `const Dependencies&`. If it throws, the exception passes on and another caller gets to build.
  template <typename Build>
  Built get_or_build(const std::string& tool, const Key& key, Build&& build,
                     const BuildOptions& options = {}) const {
    const detail::SuppliedRequest request(tool, key, options.name, options.never_waits);
    return detail::get_or_build(handle(), request.value, build);
  }

  // These three never wait for another caller's build. The first two give the entries that have no label.
  std::optional<Files> get(const std::string& tool, const Key& key, const std::string& name = {}) const {
    return std::move(get_many(tool, {key}, name).front());
  }

  std::vector<std::optional<Files>> get_many(const std::string& tool, const std::vector<Key>& keys,
                                             const std::string& name = {}) const {
    std::vector<detail::SuppliedRequest> requests;
    std::vector<const kcache_build_request*> pointers;
    requests.reserve(keys.size());
    pointers.reserve(keys.size());
    for (const Key& key : keys) pointers.push_back(&requests.emplace_back(tool, key, name).value);
    std::vector<std::optional<Files>> found;
    detail::for_each_build(
        [&](kcache_build_list** list) {
          return kcache_get_many(handle(), pointers.data(), keys.size(), list);
        },
        [&](const kcache_build* build) {
          found.push_back(build != nullptr ? std::optional(detail::files_of(build)) : std::nullopt);
        });
    return found;
  }

  // Returns all entries of the key, by their labels.
  std::map<std::string, Files> get_all(const std::string& tool, const Key& key,
                                       const std::string& name = {}) const {
    const detail::SuppliedRequest request(tool, key, name);
    std::map<std::string, Files> found;
    detail::for_each_build(
        [&](kcache_build_list** list) { return kcache_get_all(handle(), &request.value, list); },
        [&](const kcache_build* build) { found[kcache_build_label(build)] = detail::files_of(build); });
    return found;
  }

  // Returns false if an earlier entry has stayed, or no daemon has taken this one.
  bool put(const std::string& tool, const Key& key, const Files& files,
           const PutOptions& options = {}) const {
    const detail::SuppliedRequest request(tool, key, options.name);
    const std::vector<kcache_named_bytes> named = detail::named_bytes_of(files);
    const auto milliseconds = options.build_time.count();
    const kcache_entry entry{sizeof entry,
                             named.data(),
                             named.size(),
                             detail::c_string(options.label),
                             options.replaces ? 1 : 0,
                             milliseconds > 0 ? static_cast<uint64_t>(milliseconds) : 0};
    int is_stored = 0;
    detail::check(kcache_put(handle(), &request.value, &entry, &is_stored));
    return is_stored != 0;
  }

  DaemonInfo daemon_info() const {
    DaemonInfo info;
    for (const auto& [name, value] : detail::rows_from(kcache_describe_daemon, handle())) {
      if (name == "socket") info.socket = value;
      if (name == "version") info.version = value;
      if (name == "pid") info.pid = std::stoi(value);
      if (name == "store") info.store = value;
    }
    return info;
  }

  // Returns the daemon's counters, under the names that "cachectl stats --json" gives them.
  std::map<std::string, uint64_t> stats() const {
    std::map<std::string, uint64_t> counters;
    for (const auto& [name, value] : detail::rows_from(kcache_get_stats, handle()))
      counters[name] = std::stoull(value);
    return counters;
  }

  Purged purge(const PurgeFilter& filter) const {
    std::vector<const char*> keys;
    for (const std::string& key : filter.keys) keys.push_back(detail::c_string(key));
    if (filter.unused_for.count() < 0) throw Error(KCACHE_INVALID_ARGUMENT, "unused_for is negative");
    const kcache_purge_filter plain{sizeof plain,
                                    keys.data(),
                                    keys.size(),
                                    detail::c_string(filter.arch),
                                    detail::milliseconds_in(filter.unused_for),
                                    filter.all ? 1 : 0,
                                    filter.dry_run ? 1 : 0};
    Purged purged;
    detail::check(kcache_purge(handle(), &plain, &purged.entries, &purged.bytes));
    return purged;
  }

  kcache_client* handle() const noexcept { return client_.get(); }

 private:
  // This deleter keeps the callbacks of the options alive for as long as the handle.
  struct Release {
    void operator()(kcache_client* client) const { kcache_client_release(client); }
    std::shared_ptr<Options> options;
  };

  // In these two functions, a Recipe is a Source or a Link.
  template <typename Function, typename Recipe>
  std::vector<Program> build_all(Function function, const std::vector<Recipe>& recipes) const {
    std::vector<decltype(recipes.front().handle())> handles;
    for (const Recipe& recipe : recipes) handles.push_back(recipe.handle());
    std::vector<kcache_program*> made(recipes.size());
    std::vector<Program> programs(recipes.size());
    detail::check(function(handle(), handles.size(), handles.data(), made.data()));
    for (size_t index = 0; index < made.size(); ++index) programs[index] = Program(made[index]);
    return programs;
  }

  template <typename Function, typename Recipe>
  Pending start_with(Function function, const Recipe& recipe) const {
    kcache_pending* started = nullptr;
    detail::check(function(handle(), recipe.handle(), &started));
    Pending pending;
    // A pending may outlive its client, and still calls `should_cancel`.
    pending.pending_.reset(started, [options = std::get_deleter<Release>(client_)->options](
                                        kcache_pending* done) { kcache_pending_release(done); });
    return pending;
  }

  static kcache_source* take_handle(Source source) { return source.source_.take(); }
  static kcache_link* take_handle(Link link) { return link.link_.take(); }
  // Adapts a `build` function to the C callback. No exception may pass through the C interface, so it keeps
  // one for the caller to rethrow. It lives on the calling thread's stack for one call of program() or
  // kernel().
  template <typename Build>
  struct Builder {
    using Handle = decltype(take_handle(std::declval<Build&>()()));
    static constexpr bool builds_link = std::is_same_v<Handle, kcache_link*>;

    template <typename... Arguments>
    static kcache_status find_program(Arguments... arguments) {
      if constexpr (builds_link) {
        return kcache_memo_link_program(arguments...);
      } else {
        return kcache_memo_program(arguments...);
      }
    }

    template <typename... Arguments>
    static kcache_status find_kernel(Arguments... arguments) {
      if constexpr (builds_link) {
        return kcache_memo_link_kernel(arguments...);
      } else {
        return kcache_memo_kernel(arguments...);
      }
    }

    static Handle call(void* context) noexcept {
      auto& self = *static_cast<Builder*>(context);
      try {
        return take_handle(self.build());
      } catch (...) {
        self.thrown = std::current_exception();
        return nullptr;
      }
    }

    Build& build;
    std::exception_ptr thrown;
  };

  [[noreturn, gnu::cold]] static void fail(kcache_status status, const std::exception_ptr& thrown) {
    if (thrown) std::rethrow_exception(thrown);
    // The message of a failed compile is one line, followed by the log.
    const std::string message = kcache_last_error();
    throw Error(status, message,
                status == KCACHE_COMPILE_FAILED ? message.substr(message.find('\n') + 1) : "");
  }

  static void call_log(void* log, const char* line) noexcept {
    try {
      (*static_cast<decltype(Options::log)*>(log))(line);
    } catch (...) {
      // A line that cannot be logged must not fail the compile.
    }
  }

  static int call_should_cancel(void* should_cancel) noexcept {
    try {
      return (*static_cast<decltype(Options::should_cancel)*>(should_cancel))() ? 1 : 0;
    } catch (...) {
      return 1;
    }
  }

  std::shared_ptr<kcache_client> client_;
};

inline kcache_counters counters() {
  kcache_counters counters{};
  counters.size = sizeof counters;
  detail::check(kcache_get_counters(&counters));
  return counters;
}

}  // namespace kcache
