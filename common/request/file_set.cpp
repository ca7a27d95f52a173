#include "common/request/file_set.hpp"

#include <climits>

#include "common/base/text.hpp"
#include "common/binary/elf_file.hpp"
#include "kcache/v1/cache.nanopb.h"

namespace kcache::core {
namespace {

constexpr size_t max_files_in_set = 4096;

// Adds the name to those of a set, unless it cannot be one of them.
Result<> claim_name(std::string_view name, std::unordered_set<std::string>& names) {
  const auto refuse = [&](const std::string& why) {
    return Error{ErrorCode::invalid_argument, "the file name " + in_quotes(name) + " " + why};
  };
  if (name.empty() || name == "." || name == ".." || contains(name, "/") || has_nul(name))
    return refuse("is not one plain name. A result's files have no folders");
  if (name.size() > NAME_MAX) return refuse("is longer than " + std::to_string(NAME_MAX) + " bytes");
  if (names.size() == max_files_in_set)
    return refuse("is one too many: a result has at most " + std::to_string(max_files_in_set) + " files");
  if (!names.emplace(name).second) return refuse("is in the result twice");
  return {};
}

}  // namespace

Result<> FileSetWriter::add(std::string_view name, std::string_view content) {
  // Protobuf cannot encode a message of 2 GiB.
  if (content.size() > INT32_MAX - 2 * NAME_MAX)
    return Error{ErrorCode::over_limit, "the file " + in_quotes(name) + " has 2 GiB or more"};
  if (auto claimed = claim_name(name, names_); !claimed) return claimed;
  out_.message(kcache_v1_FileSet_files_tag, [&] {
    out_.bytes(kcache_v1_FileSet_Member_name_tag, name);
    out_.bytes(kcache_v1_FileSet_Member_content_tag, content);
  });
  return {};
}

Result<std::vector<NamedFile>> read_file_set(std::string_view encoded) {
  const auto damaged = [] {
    return Error{ErrorCode::invalid_argument, "the result is damaged: its bytes are not a set of files"};
  };
  const FieldReader set(encoded);
  if (!set.is_well_formed()) return damaged();
  std::vector<NamedFile> files;
  std::unordered_set<std::string> names;
  for (const std::string_view message : set.elements(kcache_v1_FileSet_files_tag, max_files_in_set + 1)) {
    const FieldReader member(message);
    if (!member.is_well_formed()) return damaged();
    files.push_back({member.bytes(kcache_v1_FileSet_Member_name_tag),
                     member.bytes(kcache_v1_FileSet_Member_content_tag)});
    if (const auto claimed = claim_name(files.back().name, names); !claimed) return claimed.error();
  }
  return files;
}

Result<> check_code_is_whole(std::string_view encoded) {
  const auto files = read_file_set(encoded);
  if (!files) return files.error();
  for (const NamedFile& file : *files) {
    const bool is_code = file.name.ends_with(".cubin") || file.name.ends_with(".fatbin") ||
                         file.name.ends_with(".so") || file.name.ends_with(".o");
    if ((is_code && file.content.empty()) || is_cut_elf(file.content))
      return Error{ErrorCode::unsupported,
                   in_quotes(file.name) + " is empty or cut short. A disk may be full"};
  }
  return {};
}

std::optional<CubinInSet> first_cubin(const std::vector<NamedFile>& files) {
  for (const NamedFile& file : files) {
    if (auto figures = read_cubin(file.content)) return CubinInSet{std::move(*figures), file.content.size()};
  }
  return std::nullopt;
}

}  // namespace kcache::core
