#pragma once

#include <deque>
#include <functional>

#include "client/item_stream.hpp"

namespace kcache::core {

// A request on its way. Whoever made it keeps the request alive until `done` has been called.
struct Errand {
  Request* request = nullptr;
  std::function<void(Result<Compiled>)> done;
  // Why the last daemon did not serve it.
  std::optional<Error> refusal = {};
};

// A source of further errands while others are under way.
struct Intake {
  // Readable when there are some.
  int descriptor = -1;
  std::function<std::deque<Errand>()> take;
};

struct ExchangeTerms {
  // How long a living daemon may go without ending any request.
  std::chrono::milliseconds patience;
  // Called once the first requests are on their way.
  std::function<void()> meanwhile;
  const Intake* intake = nullptr;
};

// Puts the errands to a daemon, all at once, and answers its questions from this process's files.
// `ended` gets each as it ends. If the stream breaks, that is the error, and the rest are left in `errands`.
Result<> exchange(ItemStream& stream, std::deque<Errand>& errands, const ExchangeTerms& terms,
                  const std::function<void(Errand, Result<Compiled>)>& ended);

}  // namespace kcache::core
