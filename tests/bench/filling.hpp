#pragma once

#include <random>

#include "common/base/units.hpp"
#include "common/request/keys.hpp"
#include "daemon/store/store.hpp"
#include "daemon/store/store_directory.hpp"
#include "tests/support/test_bed.hpp"

namespace kcache::testing {

// Returns an entry that no request finds, with this many bytes that do not compress.
inline Entry filler_entry(int number, size_t bytes) {
  auto output = std::make_shared<CompileOutput>();
  output->cubin.resize(bytes);
  std::ranges::generate(output->cubin, [random = std::minstd_rand(number + 1)]() mutable {
    return static_cast<char>(random() >> 8);
  });
  Entry entry;
  entry.key = entry.info.request = entry.info.source = content_digest(std::to_string(number));
  entry.info.probe_list = probe_list_key({});
  entry.info.name = "filler-" + std::to_string(number) + ".cu";
  entry.output = output;
  return entry;
}

// Writes entries of a kilobyte through the store's own code, while no daemon runs. The users take turns as
// owner.
inline void fill_store(const TestBed& bed, int count, uid_t first_user = 0, uid_t users = 1) {
  const auto directory = must(StoreDirectory::open(bed.path("store")));
  Store store(must(directory->open_database()), 10 * gibibyte, 0);
  for (int number = 0; number < count; ++number)
    must(store.put(filler_entry(number, kibibyte), first_user + static_cast<uid_t>(number) % users));
}

}  // namespace kcache::testing
