#include "daemon/cluster/cluster_check.hpp"

namespace kcache::core {
namespace {

Result<> try_reading(RemoteStore& remote, const std::string& name) {
  if (auto read = remote.get({name}, [](size_t, const std::string&) {}); !read) return read;
  return remote.get_groups({name}, [](size_t, const RemoteStore::Group&) {});
}

Result<> try_writing(RemoteStore& remote, const std::string& name, const std::string& group) {
  const std::string value = random_bytes(Digest::size);
  if (auto written = remote.put(name, value); !written) return written;
  if (auto added = remote.add_to_group(group, {"check", value}, 1); !added) return added;
  if (const auto kept = remote.keep({name}); !kept) return kept.error();
  bool is_same = false;
  auto read = remote.get({name}, [&](size_t /*index*/, const std::string& held) { is_same = held == value; });
  if (!read || is_same) return read;
  return Error{ErrorCode::io, "what was just written cannot be read back"};
}

Result<> try_reservations(SealedStore& store, const Digest& request) {
  const Error unsupported{ErrorCode::unsupported, "the server has no conditional writes"};
  if (!store.has_reservations()) return unsupported;
  int taken = 0;
  for (int tries = 0; tries < 2; ++tries) {
    auto asked =
        store.reserve({request}, [&](size_t /*index*/, bool is_taken) { taken += is_taken ? 1 : 0; });
    if (!asked) return asked;
  }
  if (const auto renewed = store.renew({request}); !renewed) return renewed.error();
  if (const auto released = store.release(request); !released) return released.error();
  if (taken != 1) return unsupported;
  return {};
}

}  // namespace

std::vector<ClusterCheck> check_cluster(SealedStore& store, bool is_read_only) {
  std::vector<ClusterCheck> checks;
  // Returns whether it is worth going on.
  const auto note = [&](const char* action, const auto& result) {
    const bool is_unsupported = !result && result.error().code == ErrorCode::unsupported;
    checks.push_back({action, result ? "" : result.error().message, is_unsupported});
    return result || result.error().code != ErrorCode::unreachable;
  };
  RemoteStore& remote = store.remote();
  const Digest id = content_digest(random_bytes(Digest::size));
  const std::string name = store.cipher().name("check", id);
  const std::string group = store.cipher().name("lists", id);
  if (!note("reading", try_reading(remote, name)) || is_read_only) return checks;
  if (note("writing", try_writing(remote, name, group)) && note("reservations", try_reservations(store, id)))
    note("removing", remote.remove({name, group}));
  return checks;
}

}  // namespace kcache::core
