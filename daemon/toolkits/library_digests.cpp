#include "daemon/toolkits/library_digests.hpp"

#include <vector>

#include "common/base/record.hpp"
#include "common/files/file_observer.hpp"
#include "common/os/draft_file.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_remembered_libraries = 64;

// The memo is a list of these, the oldest first.
struct RememberedLibrary {
  Digest digest;
  // This says which file had the digest. It also covers the digest, so a damaged record fits no file.
  Digest seal;

  void fields(auto& archive) { archive(digest, seal); }
};

}  // namespace

Observation observe_library(const std::string& path, const std::string& memo) {
  const auto boot = read_file("/proc/sys/kernel/random/boot_id");
  if (!boot) return FileObserver().observe(path, true);
  const auto seal = [&](FileSignature signature, const Digest& digest) {
    // A service gets a new mount namespace at each start, and so sees the same file under another mount id.
    if (!may_be_in_image(signature, file_system_of(path))) signature.mount = 0;
    return Hasher()
        .field("boot", *boot)
        .field("path", path)
        .field("signature", bytes_of(signature))
        .field("digest", digest)
        .finish();
  };
  std::vector<RememberedLibrary> libraries;
  if (const auto record = read_file(memo))
    libraries = decode_record<std::vector<RememberedLibrary>>(*record).value_or(libraries);

  // Any other kind is an error, or a file whose signature cannot be trusted and which has been hashed.
  Observation seen = FileObserver().observe(path, false);
  if (seen.kind != FileKind::regular) return seen;
  for (const RememberedLibrary& library : libraries) {
    if (library.seal == seal(seen.signature, library.digest))
      return {FileKind::hashed, seen.signature, library.digest};
  }
  seen = FileObserver().observe(path, true);
  if (seen.kind != FileKind::hashed) return seen;
  if (libraries.size() >= max_remembered_libraries) libraries.erase(libraries.begin());
  libraries.push_back({seen.digest, seal(seen.signature, seen.digest)});
  // On a full disk, the next daemon only has to hash the library again.
  static_cast<void>(replace_file(memo, encode_record(libraries)));
  return seen;
}

}  // namespace kcache::core
