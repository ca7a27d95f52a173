#include "client/driver_version.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>

#include "client/driver.hpp"
#include "client/endpoints.hpp"
#include "client/fork_safety.hpp"
#include "client/loaded_toolkit.hpp"
#include "common/file_observer.hpp"
#include "common/record.hpp"

namespace kcache::core {
namespace {

constexpr const char* driver_library = "libcuda.so.1";

struct NotedDriver {
  std::string version;
  std::string path;
  std::string signature;
};

template <typename Archive>
void fields(Archive& archive, NotedDriver& driver) {
  archive(driver.version, driver.path, driver.signature);
}

std::string signature_bytes(const std::string& path) {
  const FileSignature signature = signature_of(path);
  return std::string(bytes_of(signature));
}

std::string file_of(const void* function) {
  Dl_info place{};
  return dladdr(function, &place) != 0 && place.dli_fname != nullptr ? place.dli_fname : "";
}

// The note is named after all that decides which file the dynamic linker finds.
std::string note_name() {
  Hasher hasher;
  hasher.field("cache", signature_bytes("/etc/ld.so.cache"));
  for (const std::string& folder : library_search_path(""))
    hasher.field("folder", folder).field("file", signature_bytes(folder + '/' + driver_library));
  return hasher.finish().hex().substr(0, 16) + ".driver";
}

std::string version_of(const Driver* driver) {
  return driver != nullptr ? driver->version : "";
}

std::string find_version() {
  // This searches for the library without loading it. It leaves an error only if there is none.
  dlerror();
  if (dlopen(driver_library, RTLD_LAZY | RTLD_NOLOAD) != nullptr) return version_of(Driver::get());
  if (dlerror() != nullptr) return "";
  const auto folder = private_folder();
  if (!folder) return version_of(Driver::get());

  const std::string path = *folder + '/' + note_name();
  const auto bytes = read_file(path);
  const auto noted = bytes ? decode_record<NotedDriver>(*bytes) : std::nullopt;
  if (noted && signature_bytes(noted->path) == noted->signature) return noted->version;

  const Driver* driver = Driver::get();
  if (driver == nullptr) return "";
  const std::string file = file_of(reinterpret_cast<const void*>(driver->init));
  const std::string draft = path + '.' + std::to_string(gettid());
  if (!write_file(draft, encode_record(NotedDriver{driver->version, file, signature_bytes(file)})) ||
      std::rename(draft.c_str(), path.c_str()) != 0)
    std::remove(draft.c_str());
  return driver->version;
}

}  // namespace

std::string driver_version() {
  if (Driver::is_open()) return version_of(Driver::get());
  // It is never freed, as programs make calls while they exit.
  static constinit std::atomic<const std::string*> found = nullptr;
  if (found == nullptr) found = new std::string(find_version());
  return *found;
}

}  // namespace kcache::core
