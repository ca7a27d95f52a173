#pragma once

#include <optional>

#include "client/compilers/commands/prepared_command.hpp"
#include "common/files/probe.hpp"

// A compile depends on more than the content of files. Each other thing is a *fact*: a probe with a made-up
// path, which the client answers as if it were a small file. So the daemon checks and explains facts as it
// does files, and knows nothing of them.
namespace kcache::core {

enum class Fact {
  // The subject is a variable's name.
  variable,
  // The subject is a program's name, and the value is where $PATH leads for it.
  program,
  // The subject of these four is a path in its hidden form.
  resolved_path,
  modification_time,
  folder_listing,
  real_name,
  // These seven have no subject.
  output_name,
  merged_streams,
  // The value is the working directory, the sources and the output, all by their real names.
  place,
  terminals,
  processor,
  output_file_name,
  working_directory,
  // The subject is a path in its hidden form.
  library_interface,
  // The subject is a file's name, and the value lists the folders on $LD_LIBRARY_PATH that have it.
  loadable,
};

std::string probe_for(Fact fact, std::string_view subject = {});

// Returns nothing unless the probe is a fact.
std::optional<Observation> observe_fact(std::string_view probe, const PreparedCommand& prepared);

// Answers the daemon's probes, which are facts and paths in their hidden form.
std::vector<Observation> observe_probes(const PathList& probes, bool want_digests,
                                        const PreparedCommand& prepared);

// Lists the start of each kind of fact, followed by the words that "cachectl explain" shows for it.
std::vector<std::string> names_of_facts();

}  // namespace kcache::core
