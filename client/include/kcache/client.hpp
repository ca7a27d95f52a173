#pragma once

#include <kcache/link.hpp>

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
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
};

enum class Memo : unsigned { use = 0, bypass = KCACHE_BYPASS_MEMO };

// Represents a compile that Client::start() has begun. The caller owns it, and copies share the compile. Any
// thread may use it.
class Pending {
 public:
  bool ready() const noexcept { return kcache_pending_is_ready(pending_.get()) != 0; }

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
    auto log = std::make_shared<decltype(options.log)>(options.log);
    kcache_client_options plain{};
    plain.size = sizeof plain;
    plain.socket = options.socket.empty() ? nullptr : detail::c_string(options.socket);
    plain.no_fallback = options.fallback ? 0 : 1;
    plain.start_daemon = options.start_daemon ? 1 : 0;
    plain.memo_capacity = options.memo_capacity;
    plain.timeout_milliseconds =
        options.timeout.count() > 0 ? static_cast<uint64_t>(options.timeout.count()) : 0;
    plain.log = options.log ? call_log : nullptr;
    plain.log_context = log.get();
    kcache_client* client = nullptr;
    detail::check(kcache_client_create(&plain, &client));
    client_.reset(client, [log](kcache_client* done) { kcache_client_release(done); });
  }

  Program compile(const Source& source) const {
    Program program;
    program.check(kcache_compile(handle(), source.handle(), program.program_.out()));
    return program;
  }

  // Returns one program for each source, in order. A source that fails does not throw: check Program::ok().
  std::vector<Program> compile_all(const std::vector<Source>& sources) const {
    std::vector<const kcache_source*> handles;
    for (const Source& source : sources) handles.push_back(source.handle());
    std::vector<kcache_program*> made(sources.size());
    std::vector<Program> programs(sources.size());
    detail::check(kcache_compile_all(handle(), handles.size(), handles.data(), made.data()));
    for (size_t index = 0; index < made.size(); ++index) programs[index] = Program(made[index]);
    return programs;
  }

  Pending start(const Source& source) const {
    kcache_pending* started = nullptr;
    detail::check(kcache_start(handle(), source.handle(), &started));
    Pending pending;
    pending.pending_.reset(started, kcache_pending_release);
    return pending;
  }

  Program link(const Link& link) const {
    Program program;
    program.check(kcache_link_run(handle(), link.handle(), program.program_.out()));
    return program;
  }

  // Returns the program that the memo has under this signature for the current device. On a miss, it calls
  // `build`, which must return the program's Source. `build` is not kept after the call.
  template <typename Build>
  Program program(std::string_view signature, Build&& build, Memo memo = Memo::use) const {
    Builder<Build> builder{build, nullptr};
    Program program;
    const kcache_status status =
        kcache_memo_program(handle(), signature.data(), signature.size(), static_cast<unsigned>(memo),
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
        kcache_memo_kernel(handle(), signature.data(), signature.size(), static_cast<unsigned>(memo),
                           builder.call, &builder, name, &kernel);
    if (status != KCACHE_OK) fail(status, builder.thrown);
    return Kernel(kernel);
  }

  template <typename Build>
  Kernel kernel(std::string_view signature, const std::string& name, Build&& build,
                Memo memo = Memo::use) const {
    return kernel(signature, name.c_str(), build, memo);
  }

  kcache_client* handle() const noexcept { return client_.get(); }

 private:
  // Adapts a `build` function to the C callback. No exception may pass through the C interface, so it keeps
  // one for the caller to rethrow. It lives on the calling thread's stack for one call of program() or
  // kernel().
  template <typename Build>
  struct Builder {
    static kcache_source* call(void* context) noexcept {
      auto& self = *static_cast<Builder*>(context);
      try {
        Source source = self.build();
        return source.source_.take();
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

  std::shared_ptr<kcache_client> client_;
};

inline kcache_counters counters() {
  kcache_counters counters{};
  counters.size = sizeof counters;
  detail::check(kcache_get_counters(&counters));
  return counters;
}

}  // namespace kcache
