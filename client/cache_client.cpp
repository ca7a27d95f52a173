#include "client/cache_client.hpp"

#include <unistd.h>

#include <algorithm>

#include "client/in_process.hpp"
#include "client/process_context.hpp"
#include "client/silent_daemons.hpp"
#include "common/invocation.hpp"
#include "common/nvrtc_options.hpp"
#include "common/text.hpp"

namespace kcache::core {

namespace {

// CUDA 12 uses the working directory, and later releases a temporary one.
std::string default_pch_folder(const OwnToolkit& toolkit) {
  const auto& files = toolkit.files();
  if (files && !files->empty() && contains(file_name(files->back().path), ".so.12")) return ".";
  const std::string temporary = environment_value("TMPDIR");
  return temporary.empty() ? "/tmp" : temporary;
}

// The daemon drops --pch, and cannot see the folder in which NVRTC would have failed to write.
Result<> check_pch_folders(const std::vector<NvrtcOption>& options, const OwnToolkit& toolkit) {
  bool is_wanted = false;
  std::vector<std::string> folders;
  for (const NvrtcOption& option : options) {
    if (option.kind != OptionKind::automatic_pch) continue;
    is_wanted = true;
    if (!option.value.empty()) folders.emplace_back(option.value);
  }
  if (is_wanted && folders.empty()) folders.push_back(default_pch_folder(toolkit));
  for (const std::string& folder : folders) {
    if (access((folder + "/.").c_str(), W_OK) == 0) continue;
    return system_failure("NVRTC cannot keep precompiled headers in " + in_quotes(folder), errno,
                          ErrorCode::unsupported);
  }
  return {};
}

// --use-bundled-headers writes headers to a folder, and searches it. The first is done here, and the option
// becomes the second.
Result<> replace_bundled_headers(Request& request, const OwnToolkit& toolkit) {
  const std::vector<NvrtcOption> options = scan_options(request.options);
  const auto is_it = [](const NvrtcOption& option) { return option.kind == OptionKind::bundled_headers; };
  // The daemon declines a request that has it twice.
  if (std::count_if(options.begin(), options.end(), is_it) != 1) return {};
  const NvrtcOption& option = *std::find_if(options.begin(), options.end(), is_it);
  const std::string folder(option.value);
  if (auto installed = install_bundled_headers(toolkit, folder); !installed) return installed;
  request.options_as_given = request.options;
  const auto place = request.options.begin() + static_cast<ptrdiff_t>(option.first);
  *place = "--include-path=" + folder;
  request.options.insert(place + 1, "--include-path=" + folder + "/cccl");
  return {};
}

// For the options that have NVRTC write files in the caller's process.
Result<> prepare_options(Request& request, const OwnToolkit& toolkit) {
  // Scanning is spared for nearly all requests.
  const bool may_write = std::any_of(
      request.options.begin(), request.options.end(),
      [](const std::string& option) { return contains(option, "-pch") || contains(option, "-bundled-"); });
  if (!may_write || request.is_link()) return {};
  if (auto usable = check_pch_folders(scan_options(request.options), toolkit); !usable) return usable;
  return replace_bundled_headers(request, toolkit);
}

}  // namespace

// The request names its toolkit as it was last seen, and that is checked while the daemon works. So
// the check costs a hit no time.
Result<Compiled> CacheClient::compile(Request& request) {
  const auto toolkit = toolkits_.find({request.tool(), request.toolkit_place});
  if (toolkit == toolkits_.end() || !toolkit->second.is_settled())
    return std::move(compile({&request, 1}).front());
  if (const auto prepared = prepare(request); !prepared)
    return fall_back(options_, request, prepared.error());
  Result<Compiled> result;
  bool is_current = true;
  ask_daemons({{&request, [&](Result<Compiled> answer) { result = std::move(answer); }}},
              {options_.patience, [&] { is_current = toolkit->second.is_current(); }});
  if (!is_current) return std::move(compile({&request, 1}).front());
  return fall_back(options_, request, std::move(result));
}

std::vector<Result<Compiled>> CacheClient::compile(std::span<Request> requests) {
  std::vector<Result<Compiled>> results(requests.size());
  std::deque<Errand> errands;
  for (size_t index = 0; index < requests.size(); ++index) {
    errands.push_back({&requests[index],
                       [&result = results[index]](Result<Compiled> answer) { result = std::move(answer); }});
  }
  run(std::move(errands));
  for (size_t index = 0; index < requests.size(); ++index) {
    if (!results[index]) results[index] = fall_back(options_, requests[index], std::move(results[index]));
  }
  return results;
}

Result<Compiled> CacheClient::fall_back(const Options& options, const Request& request,
                                        Result<Compiled> result) {
  if (result || request.adds_toolkit()) return result;
  const ErrorCode code = result.error().code;
  const bool is_wanted = code == ErrorCode::disabled ||
                         (options.fallback && (code == ErrorCode::unreachable || is_decline(code)));
  return is_wanted ? compile_in_process(request, result.error()) : result;
}

void CacheClient::run(std::deque<Errand> errands, const Intake* intake) {
  const Intake prepared{intake != nullptr ? intake->descriptor : -1, [&] { return prepare(intake->take()); }};
  ask_daemons(prepare(std::move(errands)),
              {options_.patience, nullptr, intake != nullptr ? &prepared : nullptr});
}

bool CacheClient::is_connected_to(Endpoint::Kind kind) const {
  for (size_t index = 0; index < streams_.size(); ++index) {
    if (streams_[index] && options_.endpoints[index].kind == kind) return true;
  }
  return false;
}

// Ends those that are not for a daemon.
std::deque<Errand> CacheClient::prepare(std::deque<Errand> errands) {
  std::erase_if(toolkits_, [](const auto& known) { return !known.second.is_current(); });
  std::deque<Errand> prepared;
  for (Errand& errand : errands) {
    const Result<> ready = prepare(*errand.request);
    ready ? prepared.push_back(std::move(errand)) : errand.done(ready.error());
  }
  return prepared;
}

Result<> CacheClient::prepare(Request& request) {
  if (auto valid = validate(request); !valid) return valid;
  if (auto bypass = environment_bypass()) return std::move(*bypass);
  const Place place{request.tool(), request.toolkit_place};
  auto toolkit = toolkits_.find(place);
  if (toolkit == toolkits_.end()) {
    auto found = OwnToolkit::find(place.first, place.second);
    if (!found) return found.error();
    toolkit = toolkits_.emplace(place, std::move(*found)).first;
  }
  const auto& files = toolkit->second.files();
  if (!files) return files.error();
  request.toolkit = *files;
  request.offers_toolkit = true;
  if (has_exact_paths(request)) set_working_directory(request);
  request.name_is_temporary = request.paths == PathMode::portable && is_temporary_name(request.name);
  return prepare_options(request, toolkit->second);
}

// An errand moves on to the next daemon if this one is not there or lacks its toolkit.
void CacheClient::ask_daemons(std::deque<Errand> errands, const ExchangeTerms& terms) {
  if (errands.empty()) return;
  if (options_.endpoints.empty()) options_.endpoints = find_endpoints();
  streams_.resize(options_.endpoints.size());
  for (size_t endpoint = 0; endpoint < streams_.size() && !errands.empty(); ++endpoint) {
    std::deque<Errand> passed_on;
    if (streams_[endpoint] && !streams_[endpoint]->connection().has_socket()) streams_[endpoint].reset();
    const bool was_connected = streams_[endpoint] != nullptr;
    const auto start = std::chrono::steady_clock::now();
    Result<> asked = ask(endpoint, errands, terms, passed_on);
    // The daemon may have been restarted since the stream was last used.
    if (!asked && was_connected &&
        std::chrono::steady_clock::now() - start < std::min(silence_limit, terms.patience)) {
      asked = ask(endpoint, errands, terms, passed_on);
    }
    for (Errand& left : errands) {
      if (!left.refusal || left.refusal->code != ErrorCode::unknown_toolkit) left.refusal = asked.error();
      passed_on.push_back(std::move(left));
    }
    errands = std::move(passed_on);
  }
  for (Errand& left : errands) left.done(std::move(*left.refusal));
}

Result<> CacheClient::ask(size_t endpoint, std::deque<Errand>& errands, const ExchangeTerms& terms,
                          std::deque<Errand>& passed_on) {
  const std::string& socket = options_.endpoints[endpoint].socket;
  if (is_silent(socket))
    return Error{ErrorCode::unreachable, "kcached at " + socket + " has stopped answering"};
  // Held here meanwhile, so that an exception does not leave a half-used stream behind.
  auto stream = streams_[endpoint] ? std::move(streams_[endpoint]) : connect(options_.endpoints[endpoint]);
  if (!stream) return stream.error();
  Result<> exchanged = exchange(**stream, errands, terms, [&](Errand errand, Result<Compiled> result) {
    if (result || result.error().code != ErrorCode::unknown_toolkit) return errand.done(std::move(result));
    errand.refusal = result.error();
    passed_on.push_back(std::move(errand));
  });
  if (exchanged) {
    streams_[endpoint] = std::move(*stream);
  } else if ((*stream)->connection().fell_silent()) {
    note_silence(socket);
  }
  return exchanged;
}

Result<std::unique_ptr<ItemStream>> CacheClient::connect(const Endpoint& endpoint) {
  const auto start = std::chrono::steady_clock::now();
  auto stream = ItemStream::open(endpoint.socket);
  if (stream) return stream;
  if (std::chrono::steady_clock::now() - start > silence_limit / 2) note_silence(endpoint.socket);
  if (endpoint.kind != Endpoint::Kind::personal || !options_.start_daemon || start < next_start_) {
    return Error{ErrorCode::unreachable, stream.error().message + ". " + advice_for(endpoint)};
  }
  if (const auto started = options_.start_daemon(endpoint.socket); !started) {
    next_start_ = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    return Error{ErrorCode::unreachable, started.error().message};
  }
  return ItemStream::open(endpoint.socket);
}

}  // namespace kcache::core
