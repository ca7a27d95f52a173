#include "common/request/file_set.hpp"

#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <climits>

#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/binary/elf_file.hpp"
#include "common/os/huge_pages.hpp"
#include "kcache/v1/cache.nanopb.h"

namespace kcache::core {
namespace {

constexpr size_t max_files_in_set = 4096;
constexpr size_t max_bytes_of_names = mebibyte;

}  // namespace

Result<> FileNames::claim(std::string_view name) {
  const auto refuse = [&](const std::string& why) {
    return Error{ErrorCode::invalid_argument, "the file name " + in_quotes(name) + " " + why};
  };
  if (has_nul(name)) return refuse("has a NUL");
  if (name.size() >= PATH_MAX) return refuse("is longer than " + std::to_string(PATH_MAX - 1) + " bytes");
  for (size_t start = 0; start <= name.size();) {
    const std::string_view part = name.substr(start, name.find('/', start) - start);
    if (part.empty() || part == "." || part == "..")
      return refuse(R"(must be a relative path, of which no part is empty, "." or "..")");
    if (part.size() > NAME_MAX) return refuse("has a part of over " + std::to_string(NAME_MAX) + " bytes");
    start += part.size() + 1;
  }
  if (names_.size() == max_files_in_set || bytes_ + name.size() > max_bytes_of_names) {
    return refuse("is one too many: a result has at most " + std::to_string(max_files_in_set) +
                  " files, and " + format_size(max_bytes_of_names) + " of names");
  }
  // With a final NUL, one name starts with another only if it is equal to that, or lies below it.
  std::string sorted = std::string(name) + '/';
  std::ranges::replace(sorted, '/', '\0');
  const auto next = names_.lower_bound(sorted);
  if (next != names_.end() && *next == sorted) return refuse("is in the result twice");
  if (next != names_.end() && next->starts_with(sorted)) return refuse("is that of a folder in the result");
  if (next != names_.begin() && sorted.starts_with(*std::prev(next)))
    return refuse("has a folder that is a file in the result");
  names_.insert(next, std::move(sorted));
  bytes_ += name.size();
  return {};
}

Result<> FileSetWriter::add(std::string_view name, std::string_view content) {
  // Protobuf cannot encode a message of 2 GiB.
  if (content.size() > INT32_MAX - 2 * PATH_MAX)
    return Error{ErrorCode::over_limit, "the file " + in_quotes(name) + " has 2 GiB or more"};
  if (auto claimed = names_.claim(name); !claimed) return claimed;
  // The content is copied only once, so all that comes before it in its message is encoded apart.
  std::string head;
  protozero::pbf_writer(head).add_bytes(kcache_v1_FileSet_Member_name_tag, name.data(), name.size());
  protozero::add_varint_to_buffer(&head, protozero::tag_and_type(kcache_v1_FileSet_Member_content_tag,
                                                                 protozero::pbf_wire_type::length_delimited));
  protozero::add_varint_to_buffer(&head, content.size());
  reserve_more(encoded_, protozero::max_varint_length + head.size() + content.size());
  protozero::pbf_writer(encoded_).add_bytes_vectored(kcache_v1_FileSet_files_tag, head, content);
  return {};
}

Result<std::vector<NamedFile>> read_file_set(std::string_view encoded) {
  const auto damaged = [] {
    return Error{ErrorCode::invalid_argument, "the result is damaged: its bytes are not a set of files"};
  };
  const FieldReader set(encoded);
  if (!set.is_well_formed()) return damaged();
  std::vector<NamedFile> files;
  FileNames names;
  for (const std::string_view message : set.elements(kcache_v1_FileSet_files_tag, max_files_in_set + 1)) {
    const FieldReader member(message);
    if (!member.is_well_formed()) return damaged();
    files.push_back({member.bytes(kcache_v1_FileSet_Member_name_tag),
                     member.bytes(kcache_v1_FileSet_Member_content_tag)});
    if (const auto claimed = names.claim(files.back().name); !claimed) return claimed.error();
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
