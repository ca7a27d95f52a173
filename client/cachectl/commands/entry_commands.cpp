// This file has the commands "list", "show" and "explain".

#include <unistd.h>

#include <algorithm>

#include "client/cachectl/commands/commands.hpp"
#include "client/cachectl/daemons/admin_client.hpp"
#include "client/cachectl/output/kernel_names.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/cachectl/output/users.hpp"
#include "common/base/digest.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/binary/architecture.hpp"

namespace kcache::core {
namespace {

using std::to_string;

constexpr uint32_t default_page_entries = 50;

std::string short_key(const v1::EntryInfo& entry) {
  return to_hex(entry.key()).substr(0, shown_digits);
}

std::string or_dash(const std::string& text) {
  return text.empty() ? "-" : text;
}

// Returns the entry's first kernels, or the program's name if it has none.
std::string title_of(const v1::EntryInfo& entry) {
  constexpr int max_shown_kernels = 3;
  std::string title = entry.kernels().empty() ? or_dash(entry.name()) : entry.kernels(0);
  if (entry.failed()) return title + " (does not compile)";
  for (int index = 1; index < std::min(entry.kernels_size(), max_shown_kernels); ++index)
    title += ", " + entry.kernels(index);
  if (entry.kernels_size() > max_shown_kernels)
    title += " and " + to_string(entry.kernels_size() - max_shown_kernels) + " more";
  return title;
}

std::string owners_text(const v1::EntryInfo& entry) {
  if (!entry.bundle().empty()) return "(bundle)";
  if (entry.owners().empty()) return "-";
  return user_name(entry.owners(0)) +
         (entry.owners_size() > 1 ? "+" + to_string(entry.owners_size() - 1) : "");
}

std::string use_text(const v1::EntryInfo& entry) {
  if (!entry.bundle().empty()) return "served from " + entry.bundle();
  return time_since(entry.used_unix_seconds()) + ", " + counted(entry.hits(), "hit", "hits") + ", owned by " +
         owners_text(entry);
}

bool passes_filters(const v1::EntryInfo& entry, const ListArguments& arguments) {
  if (!arguments.arch.empty() && entry.arch() != arguments.arch) return false;
  if (!arguments.tool.empty() && lower_case(entry.tool()) != lower_case(arguments.tool)) return false;
  if (arguments.user && std::ranges::count(entry.owners(), *arguments.user) == 0) return false;
  const auto has_text = [&](const std::string& name) { return contains(name, arguments.name); };
  return has_text(entry.name()) || std::ranges::any_of(entry.kernels(), has_text);
}

Json json_of(const v1::EntryInfo& entry) {
  Json owners = Json::array();
  for (const uid_t uid : entry.owners()) owners.push_back({{"uid", uid}, {"name", user_name(uid)}});
  return {{"key", to_hex(entry.key())},
          {"name", entry.name()},
          {"tool", entry.tool()},
          {"supplied", entry.supplied()},
          {"arch", entry.arch()},
          {"driver", entry.driver()},
          {"size_bytes", entry.size_bytes()},
          {"failed", entry.failed()},
          {"created_unix_seconds", entry.created_unix_seconds()},
          {"used_unix_seconds", entry.used_unix_seconds()},
          {"compile_milliseconds", entry.compile_milliseconds()},
          {"kernel_names", std::vector(entry.kernels().begin(), entry.kernels().end())},
          {"toolkit_digest", to_hex(entry.toolkit_digest())},
          {"toolkit_version", entry.toolkit_version()},
          {"owners", owners},
          {"hits", entry.hits()},
          {"bundle", entry.bundle()}};
}

// Returns zero if the field is not a number.
uint64_t number_to_sort_by(const std::string& field, const v1::EntryInfo& entry) {
  if (field == "used") return entry.used_unix_seconds();
  if (field == "created") return entry.created_unix_seconds();
  if (field == "size") return entry.size_bytes();
  if (field == "hits") return entry.hits();
  if (field == "time") return entry.compile_milliseconds();
  return 0;
}

// Names sort from A to Z, and numbers from the largest. Keys break ties, so that pages do not overlap.
auto order_by(const ListArguments& arguments) {
  const auto rank = [field = arguments.sort](const v1::EntryInfo& entry) {
    const uint64_t largest_first = UINT64_MAX - number_to_sort_by(field, entry);
    std::string_view text = entry.key();
    if (field == "name") text = entry.kernels().empty() ? entry.name() : entry.kernels(0);
    return std::tuple(largest_first, text, std::string_view(entry.key()));
  };
  return [rank, reverse = arguments.reverse](const v1::EntryInfo& one, const v1::EntryInfo& other) {
    return reverse ? rank(other) < rank(one) : rank(one) < rank(other);
  };
}

// Returns the first `max_entries` entries that pass the filters, in sorted order, and adds the number of all
// that pass to `matches`. It drops the surplus as it goes, so its memory does not grow with the store.
Result<std::vector<v1::EntryInfo>> first_entries(const ListArguments& arguments, uint64_t max_entries,
                                                 uint64_t& matches) {
  auto admin = AdminClient::connect();
  if (!admin) return admin.error();
  std::vector<v1::EntryInfo> entries;
  auto request = scoped_request<v1::ListRequest>();
  Progress progress("listing");
  for (uint64_t seen = 0;;) {
    const auto page = admin->call<v1::ListResponse>("List", request, AdminClient::long_call_limit);
    if (!page) return page.error();
    for (const v1::EntryInfo& entry : page->entries()) {
      if (!passes_filters(entry, arguments)) continue;
      entries.push_back(entry);
      ++matches;
    }
    const bool is_last = !page->more() || page->entries().empty();
    if (is_last || entries.size() / 2 > max_entries) {
      std::sort(entries.begin(), entries.end(), order_by(arguments));
      entries.resize(std::min<uint64_t>(entries.size(), max_entries));
    }
    if (is_last) return entries;
    request.set_after_key(page->entries().rbegin()->key());
    seen += page->entries().size();
    progress.show(seen, page->all_entries());
  }
}

bool spills(const v1::ShowResponse::Kernel& kernel) {
  return kernel.spill_store_bytes() + kernel.spill_load_bytes() > 0;
}

std::vector<std::string> kernel_names_of(const v1::ShowResponse& shown) {
  std::vector<std::string> symbols;
  for (const auto& kernel : shown.kernels()) symbols.push_back(kernel.name());
  return demangled_within_bounds(std::move(symbols));
}

Json json_of(const v1::ShowResponse::Kernel& kernel, const std::string& name) {
  const auto if_known = [&](auto value) { return kernel.best_block_size() != 0 ? Json(value) : Json(); };
  return {{"name", kernel.name()},
          {"demangled", name},
          {"registers", kernel.registers()},
          {"shared_bytes", kernel.shared_bytes()},
          {"local_bytes", kernel.local_bytes()},
          {"constant_bytes", kernel.constant_bytes()},
          {"parameter_bytes", kernel.parameter_bytes()},
          {"spills", spills(kernel)},
          {"spill_store_bytes", kernel.spill_store_bytes()},
          {"spill_load_bytes", kernel.spill_load_bytes()},
          {"occupancy", if_known(kernel.occupancy())},
          {"best_block_size", if_known(kernel.best_block_size())},
          {"blocks_per_multiprocessor", if_known(kernel.blocks_per_multiprocessor())}};
}

void print_kernels(const v1::ShowResponse& shown) {
  if (shown.kernels().empty())
    return print_line(shown.cubin_bytes() > 0
                          ? "The cubin has no kernels."
                          : "There is no cubin, and so there are no figures for kernels.");
  Rows rows{{"REGISTERS", "SHARED", "LOCAL", "CONSTANT", "SPILLS", "OCCUPANCY", "BEST BLOCK", "KERNEL"}};
  const std::vector<std::string> names = kernel_names_of(shown);
  for (int index = 0; index < shown.kernels_size(); ++index) {
    const auto& kernel = shown.kernels(index);
    const bool is_known = kernel.best_block_size() != 0;
    rows.push_back({to_string(kernel.registers()), to_string(kernel.shared_bytes()) + " B",
                    to_string(kernel.local_bytes()) + " B", to_string(kernel.constant_bytes()) + " B",
                    spills(kernel) ? "yes" : "no",
                    is_known ? to_string(static_cast<int>(100 * kernel.occupancy())) + "%" : "?",
                    is_known ? to_string(kernel.best_block_size()) : "?", names[index]});
  }
  print_table(std::move(rows));
  if (shown.more_kernels()) print_line("There are more kernels than can be shown.");
  for (int index = 0; index < shown.kernels_size(); ++index) {
    if (const auto& kernel = shown.kernels(index); spills(kernel))
      print_line("warning: " + names[index] + " spills registers: " + to_string(kernel.spill_store_bytes()) +
                 " bytes of stores, " + to_string(kernel.spill_load_bytes()) + " bytes of loads");
  }
}

std::string options_text(const v1::ShowResponse& shown) {
  std::string options;
  for (const std::string& option : shown.options()) options += option + " ";
  if (shown.more_options()) options += "(and more than can be shown)";
  return std::string(trimmed(options));
}

void print_supplied_entry(const v1::ShowResponse& shown) {
  const v1::EntryInfo& entry = shown.entry();
  print_table({{"key", to_hex(entry.key())},
               {"name", entry.name()},
               {"tool", entry.tool() + ", supplied by a client"},
               {"for", or_dash(entry.arch())},
               {"options", or_dash(options_text(shown))},
               {"built", time_since(entry.created_unix_seconds()) + ", in " +
                             format_duration(std::chrono::milliseconds(entry.compile_milliseconds()))},
               {"used", use_text(entry)}});
  print_line("");
  Rows rows{{"SIZE", "FILE"}};
  for (const auto& file : shown.files()) rows.push_back({format_size(file.size_bytes()), file.name()});
  print_table(std::move(rows));
  print_line("");
  print_kernels(shown);
}

}  // namespace

int run_list(const ListArguments& arguments, bool json) {
  const bool is_paged = arguments.page > 1 || (!json && isatty(STDOUT_FILENO) != 0);
  const uint64_t limit = arguments.limit.value_or(is_paged ? default_page_entries : UINT32_MAX);
  uint64_t matches = 0;
  auto entries = first_entries(arguments, limit * arguments.page, matches);
  if (!entries) return fail(entries.error(), json);
  const uint64_t on_earlier_pages = std::min<uint64_t>(limit * (arguments.page - 1), entries->size());
  entries->erase(entries->begin(), entries->begin() + static_cast<ptrdiff_t>(on_earlier_pages));

  Json listed = Json::array();
  Rows rows{{"KEY", "ARCH", "DRIVER", "SIZE", "USED", "HITS", "OWNER", "TOOL", "TOOLKIT", "NAME"}};
  for (const v1::EntryInfo& entry : *entries) {
    if (json) {
      listed.push_back(json_of(entry));
    } else {
      rows.push_back({short_key(entry), or_dash(entry.arch()), entry.driver(),
                      format_size(entry.size_bytes()), time_since(entry.used_unix_seconds()),
                      to_string(entry.hits()), owners_text(entry), or_dash(entry.tool()),
                      or_dash(entry.toolkit_version()), title_of(entry)});
    }
  }
  report_table({{"entries", std::move(listed)}, {"total", matches}}, std::move(rows), json);
  if (!json && matches > limit * arguments.page)
    print_note(to_string(matches - limit * arguments.page) + " more: see --page and --limit");
  return exit_done;
}

int run_show(const std::string& key, bool json) {
  auto request = scoped_request<v1::ShowRequest>();
  request.set_key(key);
  const auto shown = AdminClient::ask<v1::ShowResponse>("Show", request);
  if (!shown) return fail(shown.error(), json);
  const v1::EntryInfo& entry = shown->entry();
  const std::string log = shown->log().substr(0, shown->log().find_last_not_of('\0') + 1);
  if (json) {
    Json report = json_of(entry);
    report.update({{"toolkit_version", shown->toolkit_version()},
                   {"options", std::vector(shown->options().begin(), shown->options().end())},
                   {"log", log},
                   {"cubin_bytes", shown->cubin_bytes()},
                   {"ptx_bytes", shown->ptx_bytes()},
                   {"ltoir_bytes", shown->ltoir_bytes()},
                   {"more_options", shown->more_options()},
                   {"more_log", shown->more_log()},
                   {"more_kernels", shown->more_kernels()},
                   {"kernels", Json::array()},
                   {"files", Json::array()}});
    for (const auto& file : shown->files())
      report["files"].push_back({{"name", file.name()}, {"size_bytes", file.size_bytes()}});
    const std::vector<std::string> names = kernel_names_of(*shown);
    for (int index = 0; index < shown->kernels_size(); ++index)
      report["kernels"].push_back(json_of(shown->kernels(index), names[index]));
    print_json(report);
    return exit_done;
  }
  if (entry.supplied()) {
    print_supplied_entry(*shown);
    return exit_done;
  }
  const std::string options = options_text(*shown);
  print_table(
      {{"key", to_hex(entry.key())},
       {"name", entry.name() + (entry.failed() ? " (does not compile)" : "")},
       {"for", entry.arch() + ", driver " + entry.driver() + ", by CUDA " + shown->toolkit_version()},
       {"options", options.empty() ? "none" : options},
       {"outputs", "cubin " + format_size(shown->cubin_bytes()) + ", PTX " + format_size(shown->ptx_bytes()) +
                       ", LTO-IR " + format_size(shown->ltoir_bytes())},
       {"compiled", time_since(entry.created_unix_seconds()) + ", in " +
                        format_duration(std::chrono::milliseconds(entry.compile_milliseconds()))},
       {"used", use_text(entry)}});
  print_line("");
  print_kernels(*shown);
  if (!log.empty()) std::printf("\n%s", printable(log, "\n\t").c_str());
  if (shown->more_log()) std::printf("\nThe log is longer than can be shown.\n");
  return exit_done;
}

int run_explain(const std::string& key, bool json) {
  auto request = scoped_request<v1::ExplainRequest>();
  request.set_key(key);
  const auto explained = AdminClient::ask<v1::ExplainResponse>("Explain", request);
  if (!explained) return fail(explained.error(), json);
  const v1::EntryInfo& entry = explained->entry();
  const v1::EntryInfo& nearest = explained->nearest();
  Json differences = Json::array();
  Rows rows;
  for (const auto& difference : explained->differences()) {
    differences.push_back({{"what", difference.what()}, {"detail", difference.detail()}});
    rows.push_back({"  " + difference.what(), difference.detail()});
  }
  if (json) {
    print_json({{"key", to_hex(entry.key())},
                {"nearest", explained->has_nearest() ? json_of(nearest) : Json()},
                {"differences", differences}});
  } else if (!explained->has_nearest()) {
    print_line(short_key(entry) + " (" + title_of(entry) +
               ") was new: no other entry has its source, its kernels or its name. An earlier one may have "
               "been evicted or purged");
  } else {
    if (explained->nearest_is_later())
      print_line(short_key(entry) + " was new: all entries like it were compiled later");
    print_line(short_key(entry) + " (" + title_of(entry) + ") differs from the nearest entry, " +
               short_key(nearest) + ", compiled " + time_since(nearest.created_unix_seconds()) +
               (nearest.bundle().empty() ? "" : " and " + use_text(nearest)) + ":");
    print_table(std::move(rows));
  }
  return exit_done;
}

}  // namespace kcache::core
