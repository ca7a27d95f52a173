#pragma once

#include "daemon/search/client_questions.hpp"

namespace kcache::core {

// This is what Lookup and BuildLookup have in common: a request that has begun, and the one way in which it
// is answered. The Session owns it, and must hold it during each call.
class OpenLookup {
 public:
  virtual ~OpenLookup() = default;

  // The client's answers go here.
  virtual ClientQuestions& questions() = 0;
  // After this, the Caller is not called again.
  void cancel() {
    caller_ = nullptr;
    stop_work();
  }
  virtual Stage stage() const = 0;
  // Returns Compilation::time_held_up() for a request that has a compilation.
  virtual Duration time_held_up() const { return {}; }

 protected:
  OpenLookup(Caller& caller, uint64_t id) : caller_(&caller), id_(id) {}

  bool has_ended() const { return caller_ == nullptr; }
  // Ends the lookup with this result. `self` keeps it alive, as the Caller lets go of it during the call.
  static void finish(const std::shared_ptr<OpenLookup>& self, const Result<Answer>& result) {
    Caller* caller = self->caller_;
    self->cancel();
    caller->finish(self->id_, result);
  }

 private:
  // Drops all that the lookup waits for or holds. It may be called more than once.
  virtual void stop_work() = 0;

  // This is null once the lookup has ended.
  Caller* caller_;
  const uint64_t id_;
};

}  // namespace kcache::core
