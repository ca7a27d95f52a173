#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "daemon/store/records.hpp"

namespace kcache::core {

// Finds, for some entries, the other entry that best explains why each had to be made. The caller offers it
// every candidate once, so one pass over the store serves any number of misses.
class NearestEntries {
 public:
  // Fills in the provenance and the probes of a candidate, wherever that lies. Returns whether it could.
  using Load = std::function<bool(Entry&)>;
  struct Nearest {
    Entry entry;
    Load load;
  };

  // Returns the name of the entry's tool, or nothing if that is not known.
  using ToolOf = std::function<std::string(const EntryInfo&)>;
  explicit NearestEntries(ToolOf tool_of) : tool_of_(std::move(tool_of)) {}

  // A supplied entry must have its provenance. No subject is a candidate for another, as one job has made
  // them all. Without `takes_later`, nor is an entry that was made later.
  void add_subject(Entry entry, const std::vector<std::string>& kernels, bool takes_later);
  // `kernels` is called only if the candidate's kernels can matter.
  void offer(const Digest& key, const EntryInfo& info,
             const std::function<std::vector<std::string>()>& kernels, const Load& load);

  struct Subject {
    Entry entry;
    std::vector<std::string> kernels;
    std::optional<Nearest> nearest = {};
    // This is set if there may be a nearer entry that has not been offered, or could not be loaded.
    bool is_search_cut_short = false;
  };
  std::vector<Subject>& subjects() { return subjects_; }

 private:
  // The closest relation comes first.
  enum class Relation { same_source, same_kernel, same_name };
  // The lowest rank wins. Entries that existed at the time of the miss come first, since they explain it.
  // Among those, the closest relation comes first, then the nearest, and then the latest.
  using Rank = std::tuple<bool, Relation, int, uint64_t>;
  struct Search {
    bool takes_later = false;
    Rank best = {};
  };
  using Index = std::unordered_map<std::string, std::vector<size_t>>;

  bool are_of_other_tools(const EntryInfo& one, const EntryInfo& other) const;

  const ToolOf tool_of_;
  std::vector<Subject> subjects_;
  std::vector<Search> searches_;
  std::unordered_set<Digest, DigestHash> own_keys_;
  Index by_source_;
  Index by_kernel_;
  Index by_name_;
};

}  // namespace kcache::core
