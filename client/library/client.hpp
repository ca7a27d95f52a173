#pragma once

#include "client/library/memo.hpp"
#include "client/pool/client_pool.hpp"

// This is the C handle of a client. The caller of kcache_client_create() owns it, and any thread may use it.
struct kcache_client {
  std::shared_ptr<kcache::core::ClientPool> pool;
  kcache::core::Memo memo;
  bool is_disabled;
  // Each call that may wait puts this function into a CancelScope.
  std::function<bool()> should_cancel;
  kcache::core::SharedConnection started;
};
