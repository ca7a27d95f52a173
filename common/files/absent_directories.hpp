#pragma once

#include <string>
#include <string_view>
#include <unordered_set>

namespace kcache::core {

// The directories that a client has reported absent during one compile. Every path in them is absent too.
class AbsentDirectories {
 public:
  // `directory` ends in a slash. Returns false if there are too many already.
  bool add(std::string directory) {
    constexpr size_t max_directories = 16'384;
    if (directories_.size() == max_directories) return false;
    directories_.insert(std::move(directory));
    return true;
  }

  // Returns the start of the path that is one of the directories, or an empty view.
  std::string_view find(std::string_view path) const {
    for (size_t slash = path.rfind('/');
         slash != std::string_view::npos && slash > 0 && !directories_.empty();
         slash = path.rfind('/', slash - 1)) {
      if (directories_.contains(path.substr(0, slash + 1))) return path.substr(0, slash + 1);
    }
    return {};
  }

 private:
  struct Hash : std::hash<std::string_view> {
    // NOLINTNEXTLINE(readability-identifier-naming): the standard library looks for this name.
    using is_transparent = void;
  };

  std::unordered_set<std::string, Hash, std::equal_to<>> directories_;
};

}  // namespace kcache::core
