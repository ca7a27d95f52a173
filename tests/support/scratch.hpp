#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/base/result.hpp"

// Support code reports a failure by throwing, which fails the test or the benchmark.
namespace kcache::testing {

using namespace core;
using Strings = std::vector<std::string>;

template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return std::move(*result);
}

// Throws if `condition` has not come true within three minutes.
void wait_until(const std::string& what, const std::function<bool()>& condition);

Strings operator+(Strings first, const Strings& second);

// A folder that is removed afterwards. It is below /var/tmp, as /tmp is often a tmpfs, where kcache
// does not trust file signatures.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const std::string& root() const { return root_; }
  std::string path(const std::string& name) const { return root_ + "/" + name; }

  // Makes the folders on the way. Returns the file's path.
  std::string write(const std::string& name, const std::string& content) const;
  std::string read(const std::string& name) const;

 private:
  std::string root_;
};

// Until the stat memo would accept the file. False if its file system rules that out.
bool wait_until_settled(const std::string& path);

}  // namespace kcache::testing
