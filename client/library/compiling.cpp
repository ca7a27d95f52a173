#include "client/library/compiling.hpp"

#include "client/gpu/driver_version.hpp"
#include "common/tools/validation.hpp"

namespace kcache::core {
namespace {

Error counted(const Error& error) {
  count(Event::of(error));
  return error;
}

// A link's request is not complete before its sources have been compiled, so this does not validate it.
Result<Request> resolved_request(const kcache_source& source) {
  auto request = source.to_request();
  if (!request) return counted(request.error());
  if (const auto resolved = resolve_arch(*request); !resolved) return counted(resolved.error());
  if (request->driver.empty()) request->driver = driver_version();
  return request;
}

std::vector<Result<Compiled>> compile_in_turn(ClientPool& pool, std::vector<Request>& requests,
                                              bool bypasses_cache) {
  std::vector<Result<Compiled>> results;
  for (Request& request : requests) results.push_back(pool.compile(request, bypasses_cache));
  return results;
}

// Does the same as compile_programs(), for sources that each have one architecture.
std::vector<ProgramHandle> compile_plain_programs(ClientPool& pool,
                                                  const std::vector<const kcache_source*>& sources) {
  std::vector<ProgramHandle> programs(sources.size());
  std::vector<Request> requests;
  std::vector<size_t> places;
  requests.reserve(sources.size());
  for (size_t index = 0; index < sources.size(); ++index) {
    const kcache_source& source = *sources[index];
    if (source.bypasses_cache) {
      programs[index] = compile_program(pool, source);
    } else if (auto request = request_of(source)) {
      requests.push_back(std::move(*request));
      places.push_back(index);
    } else {
      programs[index] = make_program(source.request, request.error());
    }
  }
  std::vector<Result<Compiled>> results = pool.compile_all(requests);
  for (size_t index = 0; index < places.size(); ++index)
    programs[places[index]] = make_program(requests[index], std::move(results[index]));
  return programs;
}

Result<LinkJob> job_of(const kcache_link& link) {
  auto request = resolved_request(link.settings);
  if (!request) return request.error();
  LinkJob job{std::move(*request), {}};
  for (const auto& part : link.parts) {
    const auto* source = std::get_if<kcache_source>(&part);
    if (source == nullptr) {
      job.parts.emplace_back(std::get<LinkInput>(part));
      continue;
    }
    auto fragment = source->to_request();
    if (!fragment) return fragment.error();
    if (is_native_arch(fragment->arch)) {
      if (const auto resolved = resolve_arch(*fragment); !resolved) return resolved.error();
    }
    job.parts.emplace_back(std::move(*fragment));
  }
  return job;
}

}  // namespace

Result<Request> request_of(const kcache_source& source) {
  auto request = resolved_request(source);
  if (request && source.bypasses_cache) {
    if (const auto valid = validate(*request); !valid) return counted(valid.error());
  }
  return request;
}

ProgramHandle compile_program(ClientPool& pool, const kcache_source& source) {
  if (!source.fatbin_archs.empty()) return std::move(compile_programs(pool, std::array{&source}).front());
  auto request = request_of(source);
  if (!request) return make_program(source.request, request.error());
  return make_program(*request, pool.compile(*request, source.bypasses_cache));
}

ProgramHandle compile_program(ClientPool& pool, const kcache_link& link) {
  return std::move(compile_programs(pool, std::array{&link}).front());
}

std::vector<ProgramHandle> compile_programs(ClientPool& pool, std::span<const kcache_source* const> sources) {
  // A source for a fatbin stands for one source for each of its architectures.
  std::deque<kcache_source> copies;
  std::vector<const kcache_source*> plain;
  for (const kcache_source* source : sources) {
    if (source->fatbin_archs.empty()) plain.push_back(source);
    for (const std::string& arch : source->fatbin_archs) {
      kcache_source& copy = copies.emplace_back(*source);
      copy.fatbin_archs.clear();
      copy.request.arch = arch;
      plain.push_back(&copy);
    }
  }
  std::vector<ProgramHandle> compiled = compile_plain_programs(pool, plain);
  std::vector<ProgramHandle> programs;
  std::span<ProgramHandle> rest = compiled;
  for (const kcache_source* source : sources) {
    const size_t count = source->fatbin_archs.size();
    programs.push_back(count == 0 ? std::move(rest.front()) : make_fatbin(*source, rest.first(count)));
    rest = rest.subspan(std::max<size_t>(count, 1));
  }
  return programs;
}

std::vector<ProgramHandle> compile_programs(ClientPool& pool, std::span<const kcache_link* const> links) {
  std::vector<ProgramHandle> programs(links.size());
  for (const bool bypasses_cache : {false, true}) {
    std::vector<LinkJob> jobs;
    std::vector<size_t> places;
    for (size_t index = 0; index < links.size(); ++index) {
      if (links[index]->bypasses_cache() != bypasses_cache) continue;
      if (auto job = job_of(*links[index])) {
        jobs.push_back(std::move(*job));
        places.push_back(index);
      } else {
        programs[index] = make_program(links[index]->settings.request, job.error());
      }
    }
    if (jobs.empty()) continue;
    std::vector<Result<Compiled>> results = link_all(jobs, [&](std::vector<Request>& requests) {
      return bypasses_cache ? compile_in_turn(pool, requests, true) : pool.compile_all(requests);
    });
    for (size_t index = 0; index < places.size(); ++index) {
      const auto& names = links[places[index]]->lowered_names;
      programs[places[index]] = make_program(jobs[index].link, std::move(results[index]));
      programs[places[index]]->lowered_names.insert(names.begin(), names.end());
    }
  }
  return programs;
}

Result<kcache_source> for_any_thread(kcache_source source) {
  if (source.fatbin_archs.empty()) {
    if (const auto resolved = resolve_arch(source.request); !resolved) return counted(resolved.error());
  }
  return source;
}

Result<kcache_link> for_any_thread(kcache_link link) {
  if (const auto resolved = resolve_arch(link.settings.request); !resolved) return counted(resolved.error());
  for (auto& part : link.parts) {
    auto* source = std::get_if<kcache_source>(&part);
    if (source == nullptr || !is_native_arch(source->request.arch)) continue;
    if (const auto resolved = resolve_arch(source->request); !resolved) return counted(resolved.error());
  }
  return link;
}

}  // namespace kcache::core
