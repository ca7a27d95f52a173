#include "client/gpu/driver_version.hpp"

#include <dlfcn.h>

#include "client/gpu/driver.hpp"
#include "client/process/fork_safety.hpp"
#include "client/toolkit/loaded_toolkit.hpp"
#include "client/transport/endpoints.hpp"
#include "common/base/record.hpp"
#include "common/files/file_observer.hpp"
#include "common/os/draft_file.hpp"
#include "common/os/install_layout.hpp"

namespace kcache::core {
namespace {

constexpr const char* driver_library = "libcuda.so.1";

// The version file holds this record. It is valid while the library at `path` still has this signature.
struct SavedDriver {
  std::string version;
  std::string path;
  std::string signature;

  void fields(auto& archive) { archive(version, path, signature); }
};

std::string signature_bytes(const std::string& path) {
  const FileSignature signature = signature_of(path);
  return std::string(bytes_of(signature));
}

// The version file is named after everything that decides which library the dynamic linker finds.
std::string version_file_name() {
  Hasher hasher;
  hasher.field("cache", signature_bytes("/etc/ld.so.cache"));
  for (const std::string& folder : library_search_path(""))
    hasher.field("folder", folder).field("file", signature_bytes(folder + '/' + driver_library));
  constexpr size_t name_digits = 16;
  return hasher.finish().hex().substr(0, name_digits) + ".driver";
}

std::string version_of(const Driver* driver) {
  return driver != nullptr ? driver->version : "";
}

std::string find_version() {
  // RTLD_NOLOAD searches for the library without loading it, and leaves an error only if the library does not
  // exist.
  dlerror();
  if (dlopen(driver_library, RTLD_LAZY | RTLD_NOLOAD) != nullptr) return version_of(Driver::get());
  if (dlerror() != nullptr) return "";
  const auto folder = private_folder();
  if (!folder) return version_of(Driver::get());

  const std::string path = *folder + '/' + version_file_name();
  if (const auto bytes = read_file(path)) {
    const auto saved = decode_record<SavedDriver>(*bytes);
    if (saved && signature_bytes(saved->path) == saved->signature) return saved->version;
  }

  const Driver* driver = Driver::get();
  if (driver == nullptr) return "";
  const std::string file = library_at(reinterpret_cast<const void*>(driver->init));
  // If this fails, the next process loads the driver too.
  static_cast<void>(
      replace_file(path, encode_record(SavedDriver{driver->version, file, signature_bytes(file)})));
  return driver->version;
}

}  // namespace

std::string driver_version() {
  if (Driver::is_open()) return version_of(Driver::get());
  return once([] { return find_version(); });
}

}  // namespace kcache::core
