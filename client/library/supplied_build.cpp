#include "client/library/supplied_build.hpp"

#include <climits>
#include <cstdlib>

#include "client/process/process_context.hpp"
#include "common/base/text.hpp"

namespace kcache::core {

SuppliedBuild::~SuppliedBuild() {
  if (state_ != State::building || generation_ != fork_generation()) return;
  result_.served = lease_ ? Served::compiled : Served::local;
  // Any status but success counts as a failure.
  result_.output.status = EXIT_FAILURE;
  lease_.reset();
  slice_.end(result_);
  pool_->note(request_, result_);
}

Result<> SuppliedBuild::begin() {
  if (auto valid = validate(request_); !valid) return valid;
  slice_ = TraceSlice(request_.tool, request_.name);
  const Result<> asked = ask_daemon();
  slice_.end_step("lookup");
  if (!asked) {
    result_ = {};
    if (auto allowed = bypass(asked.error()); !allowed) return allowed;
  } else if (!lease_) {
    conclude();
    return {};
  }
  state_ = State::building;
  building_since_ = std::chrono::steady_clock::now();
  return {};
}

Result<> SuppliedBuild::ask_daemon() {
  auto answer = pool_->find_or_lease(request_);
  if (!answer) return answer.error();
  if (auto* found = std::get_if<Compiled>(&*answer)) {
    // An earlier release may have stored what a full disk had left.
    if (request_.refresh.empty() && !check_code_is_whole(found->output.files)) {
      request_.refresh = new_refresh_name();
      return ask_daemon();
    }
    result_ = std::move(*found);
    return found_->list();
  }
  lease_ = std::get<std::unique_ptr<HeldLease>>(std::move(*answer));
  dependencies_.emplace(lease_->terms().max_file_bytes);
  return {};
}

Result<> SuppliedBuild::add_file(std::string_view name, std::string_view content) {
  if (auto building = check_is_building(); !building) return building;
  Result<> added = writer_.add(name, content);
  if (!added) refusal_ = added.error();
  return added;
}

Result<> SuppliedBuild::depend_on(const std::string& path) {
  if (auto building = check_is_building(); !building) return building;
  if (path.empty() || path.size() >= PATH_MAX) {
    refusal_ = Error::invalid("the path " + in_quotes(path) + " is empty or too long");
    return *refusal_;
  }
  if (dependencies_) dependencies_->add(path);
  return {};
}

Result<> SuppliedBuild::finish() {
  if (auto building = check_is_building(); !building) return building;
  result_.output.files = writer_.take();
  slice_.end_step("build");
  if (lease_) {
    const Result<Compiled> receipt = supply();
    slice_.end_step("store");
    lease_.reset();
    if (receipt) {
      result_.served = Served::compiled;
      result_.key = receipt->key;
      result_.difference = receipt->difference;
    } else if (auto allowed = bypass(receipt.error()); !allowed) {
      state_ = State::idle;
      return allowed;
    }
  }
  if (auto listed = found_->list(); !listed) return listed;
  conclude();
  return {};
}

Result<Compiled> SuppliedBuild::supply() {
  Supply supply;
  supply.key_parts = std::move(key_parts_);
  const auto took = std::chrono::steady_clock::now() - building_since_;
  supply.build_ms = static_cast<uint64_t>(std::chrono::round<std::chrono::milliseconds>(took).count());
  if (const auto filled = dependencies_->fill_in(supply); !filled) return filled.error();
  // The files may be large, so they are lent and not copied.
  supply.files.swap(result_.output.files);
  Result<Compiled> receipt = lease_->supply(supply, pool_->options().patience);
  supply.files.swap(result_.output.files);
  return receipt;
}

Result<> SuppliedBuild::check_is_building() const {
  if (state_ != State::building) return Error::invalid("the build has ended already");
  if (refusal_) return *refusal_;
  return {};
}

Result<> SuppliedBuild::bypass(const Error& reason) {
  if (must_fail(*pool_, reason)) {
    slice_.end(reason);
    pool_->note(request_, reason);
    return reason;
  }
  result_.served = Served::local;
  result_.bypass = reason;
  return {};
}

void SuppliedBuild::conclude() {
  state_ = State::done;
  if (request_.name.empty() && !found_->files.empty()) request_.name = found_->files.front().name;
  slice_.rename(request_.name);
  slice_.end(result_);
  // A Result owns its value, so the note is made of a copy without the files.
  Compiled noted{{}, result_.served, result_.key, result_.bypass};
  noted.output.compile_ms = result_.output.compile_ms;
  noted.difference = result_.difference;
  pool_->note(request_, std::move(noted));
}

}  // namespace kcache::core
