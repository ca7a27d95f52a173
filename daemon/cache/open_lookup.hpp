#pragma once

#include "daemon/cache/client_questions.hpp"

namespace kcache::core {

// This is what a Session needs of a request that has begun, whether it is a Lookup or a BuildLookup. The
// Session owns it, and must hold it during each call. It is used on the event loop only.
class OpenLookup {
 public:
  virtual ~OpenLookup() = default;

  // The client's answers go here.
  virtual ClientQuestions& questions() = 0;
  // After this, the Caller is not called again.
  virtual void cancel() = 0;
  virtual Stage stage() const = 0;
};

}  // namespace kcache::core
