#include "client/cachectl/keep/kept_store.hpp"

#include <sys/utsname.h>

#include "client/cachectl/daemons/personal_daemon.hpp"
#include "common/request/file_set.hpp"

namespace kcache::core {
namespace {

using Operation = BuildRequest::Operation;

constexpr const char* tool = "keep";

BuildRequest listing_request(const FolderKey& key, const std::string& label) {
  utsname system{};
  uname(&system);
  Hasher hasher;
  hasher.field("listing 2", key.folder)
      .field("gpu", key.gpu)
      .field("driver", key.driver)
      .field("text", key.text);
  // The folder may hold host code.
  hasher.field("processor", system.machine);
  constexpr size_t max_name_bytes = 512;
  BuildRequest request{tool, hasher.finish().hex(), "listing of " + key.folder.substr(0, max_name_bytes)};
  request.label = label;
  return request;
}

BuildRequest pack_request(const Digest& name) {
  return {tool, "pack " + name.hex(), "files"};
}

}  // namespace

Result<Pack> Pack::in(Compiled answer) {
  Pack pack;
  pack.answer_ = std::make_shared<const Compiled>(std::move(answer));
  const auto files = read_file_set(pack.answer_->output.files);
  if (!files || files->size() != 1)
    return Error{ErrorCode::not_found, "some of the kept files were not found in the cache"};
  pack.bytes_ = files->front().content;
  return pack;
}

KeptStore::KeptStore() : client_(make_client(/*fallback=*/false)) {}

Result<Listing> KeptStore::get_listing(const FolderKey& key) {
  BuildRequest request = listing_request(key, "");
  request.operation = Operation::list_labels;
  const Result<Compiled> listed = call(std::move(request));
  if (!listed) return listed.error();
  Listing listing;
  for (size_t index = listed->labels.size(); index-- > 0;) {
    if (!listing.lacks(listed->labels[index])) continue;
    const Result<Pack> stored = get(listing_request(key, listed->labels[index]));
    if (!stored && stored.error().code != ErrorCode::not_found) return stored.error();
    if (stored) listing.merge(stored->bytes());
  }
  return listing;
}

Result<> KeptStore::put_listing(const FolderKey& key, const std::string& label, const Listing& listing) {
  return put(listing_request(key, label), listing.encode());
}

Result<Pack> KeptStore::get_pack(const Digest& name) {
  return get(pack_request(name));
}

Result<> KeptStore::put_pack(const Digest& name, std::string_view bytes) {
  return put(pack_request(name), bytes);
}

Result<Compiled> KeptStore::call(BuildRequest request, const Supply* supply) {
  BuildCall call{std::move(request), supply};
  return std::move(client_.call({&call, 1}).front());
}

Result<Pack> KeptStore::get(BuildRequest request) {
  request.operation = Operation::get;
  Result<Compiled> answer = call(std::move(request));
  if (!answer) return answer.error();
  return Pack::in(std::move(*answer));
}

Result<> KeptStore::put(BuildRequest request, std::string_view bytes) {
  request.operation = Operation::put;
  // A plain put would first wait for the cluster to say that it lacks the entry.
  request.replaces = true;
  FileSetWriter writer;
  if (auto added = writer.add("bytes", bytes); !added) return added;
  const Supply supply{writer.take()};
  const Result<Compiled> receipt = call(std::move(request), &supply);
  return receipt ? Result<>() : receipt.error();
}

}  // namespace kcache::core
