#pragma once

#include "daemon/toolkits/toolkit.hpp"

namespace kcache::core {

// A valid request with its toolkit, its plan and its key: all that is needed to search for it, to compile it
// and to store the result. It is a value, whose copies share the request and the toolkit.
struct ResolvedRequest {
  static Result<ResolvedRequest> make(Request request, std::shared_ptr<Toolkit> toolkit, uid_t user,
                                      const Settings& settings);

  const Tool& tool() const { return *request->tool; }
  const SourceRules* source_rules() const { return tool().source_rules(); }
  std::vector<std::string> include_folders() const {
    return source_rules() != nullptr ? source_rules()->include_folders(plan.invocation)
                                     : std::vector<std::string>();
  }

  // Returns the same request, planned so that the compiler sees the program's real file name.
  ResolvedRequest with_real_file_name() const;
  // Returns the same request under other rules, whose entries serve it as well. An entry may have been stored
  // for any driver, for one of `other_drivers`, or with the program's real file name.
  std::vector<ResolvedRequest> alternatives(std::vector<std::string> other_drivers = {}) const;

  // Returns whether the output was made under a hidden file name, and has or may have symbols that are named
  // for it. Those would coincide with the symbols of another program.
  bool needs_real_file_name(const CompileOutput& output) const;
  // Guesses the same before the compile, which saves compiling twice. It needs the request's contents.
  bool likely_needs_real_file_name() const;

  // Returns whether the code has a stand-in where this request must get the real folder.
  bool shows_stand_in(const CompileOutput& output, const PathList& probes) const;
  // Returns whether an entry like this one is served only if its probes have `sound_entry_mark`.
  bool needs_mark(const CompileOutput& output, const PathList& probes) const;
  // Returns whether an entry that has this request's result key may be given to it.
  bool may_be_served(const CompileOutput& output, const PathList& probes) const;
  // Returns whether the result key has the times of the probed files. Line information gets them in any case,
  // but they count only for a caller who has asked for exact paths.
  bool keys_file_times() const;

  std::shared_ptr<const Request> request;
  PlanRules rules;
  CompilePlan plan;
  std::shared_ptr<Toolkit> toolkit;
  std::string driver;
  Digest key;
  uid_t user = 0;
  // This is the GPU's architecture, if the request has been changed to PTX for an older one.
  std::string device_arch;
};

}  // namespace kcache::core
