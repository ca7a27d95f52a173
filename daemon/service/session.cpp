#include "daemon/service/session.hpp"

#include "daemon/service/translation.hpp"

namespace kcache::core {
namespace {

// The protocol promises two heartbeats a second. They are sent on ticks, so this is a little shorter.
constexpr std::chrono::milliseconds heartbeat_period(450);

// An item needs room for the fields around its source or file, and for a report on every allowed probe.
constexpr uint64_t envelope_bytes = 4 * mebibyte;
constexpr uint64_t report_bytes_per_probe = 1 + sizeof(FileSignature) + Digest::size;

// A request is charged this much for what the daemon keeps besides its text.
constexpr uint64_t request_overhead = 2 * kibibyte;

Error id_in_use() {
  return {ErrorCode::invalid_argument, "a request has the id of another that is still open"};
}

}  // namespace

Session::Session(const Settings& settings, Cache& cache, Quotas& quotas, const Peer& peer,
                 std::function<void()> wake)
    : settings_(settings), cache_(cache), quotas_(quotas), peer_(peer), wake_(std::move(wake)) {}

// The newest request is cancelled first, so that no waiter takes over from a leader only to be cancelled too.
Session::~Session() {
  while (!open_.empty()) cancel(open_.rbegin()->first);
}

Result<> Session::receive(v1::ClientMessage& message) {
  for (v1::ClientItem& item : *message.mutable_items()) {
    if (auto received = receive(item); !received) return received;
  }
  return {};
}

Result<> Session::receive(v1::ClientItem& item) {
  if (item.has_request()) return receive_request(item.id(), *item.mutable_request());
  if (item.has_chunk()) return receive_chunk(item.id(), item.chunk());
  if (item.has_cancel()) cancel(item.id());
  const auto request = open_.find(item.id());
  if (request == open_.end()) return {};
  const std::shared_ptr<OpenLookup> lookup = request->second.lookup;
  if (lookup && item.has_building()) return lookup->questions().on_sign_of_life();
  if (lookup && item.has_files_piece())
    return receive_files_piece(item.id(), request->second, item.files_piece());
  if (lookup && item.has_supply()) return receive_supply(request->second, *item.mutable_supply());
  if (lookup && item.has_report()) {
    auto report = read_report(item.report());
    if (!report) return report.error();
    return lookup->questions().on_report(std::move(*report));
  }
  if (lookup && item.has_toolkit_piece())
    return lookup->questions().on_toolkit_piece(std::move(*item.mutable_toolkit_piece()->mutable_data()));
  if (lookup && item.has_files()) {
    auto files = read_files(*item.mutable_files());
    if (!files) return files.error();
    return lookup->questions().on_files(std::move(*files));
  }
  return Error{ErrorCode::invalid_argument, "an item answers no question of its request"};
}

Result<> Session::receive_request(uint64_t id, v1::Request& message) {
  OpenRequest* opened = open(id);
  if (opened == nullptr) return {};
  opened->memory = {};
  auto memory = quotas_.take(peer_.uid, Resource::memory, message.ByteSizeLong() + request_overhead);
  if (!memory) {
    refuse(id, memory.error());
    return {};
  }
  opened->memory = std::move(*memory);
  if (message.has_build()) return receive_build(id, *opened, message.build());
  auto request = read_request(message);
  if (!request) {
    refuse(id, request.error());
    return {};
  }
  if (!opened->lookup) opened->lookup = cache_.make_lookup(*this, peer_, id);
  // The lookup may finish during the call, which erases `opened`. This copy keeps the lookup alive.
  const auto lookup = std::dynamic_pointer_cast<Lookup>(opened->lookup);
  if (!lookup) return id_in_use();
  return lookup->on_request(std::move(*request));
}

Result<> Session::receive_build(uint64_t id, OpenRequest& request, const v1::Build& message) {
  if (request.lookup) return id_in_use();
  const auto lookup = cache_.make_build_lookup(*this, peer_, id);
  request.lookup = lookup;
  return lookup->start(
      {message.tool(), message.key(), message.name(), message.secret(), message.never_waits()});
}

Result<> Session::receive_files_piece(uint64_t id, OpenRequest& request, const v1::FilesPiece& piece) {
  ClientQuestions& questions = request.lookup->questions();
  if (auto is_building = questions.on_sign_of_life(); !is_building) return is_building;
  const uint64_t total = piece.total_bytes();
  if ((total != 0) != (request.files_total == 0))
    return Error{ErrorCode::invalid_argument, "a piece of the files is out of order"};
  if (total != 0) {
    const uint64_t limit = questions.max_supply_bytes();
    auto memory =
        total <= limit ? quotas_.take(peer_.uid, Resource::memory, total) : too_large_to_supply(total, limit);
    if (!memory) {
      refuse(id, memory.error());
      return {};
    }
    request.files_memory = std::move(*memory);
    request.files_total = total;
    request.files.reserve(total);
  }
  if (piece.data().size() > request.files_total - request.files.size())
    return Error{ErrorCode::invalid_argument, "the pieces of the files are more than their total"};
  request.files += piece.data();
  return {};
}

Result<> Session::receive_supply(OpenRequest& request, v1::Supply& message) {
  if (request.files.size() != request.files_total)
    return Error{ErrorCode::invalid_argument, "the result is damaged: some pieces of its files are missing"};
  auto report = read_report(message.report());
  if (!report) return report.error();
  return request.lookup->questions().on_supply({std::exchange(request.files, {}),
                                                PathList(std::move(*message.mutable_probes())),
                                                std::move(*report),
                                                message.build_milliseconds(),
                                                {message.options().begin(), message.options().end()},
                                                {message.names().begin(), message.names().end()}});
}

Result<> Session::receive_chunk(uint64_t id, const v1::Chunk& chunk) {
  const bool is_first = chunk.total_bytes() != 0;
  if (!is_first && !open_.contains(id)) return {};
  OpenRequest* request = open(id);
  if (request == nullptr) return {};
  if (is_first != (request->chunks_total == 0))
    return Error{ErrorCode::invalid_argument, "a chunk is out of order"};
  if (is_first) {
    if (const auto begun = begin_chunks(*request, chunk.total_bytes()); !begun) {
      refuse(id, begun.error());
      return {};
    }
  }
  request->chunks += chunk.data();
  if (request->chunks.size() < request->chunks_total) return {};

  v1::ClientItem item;
  const bool is_parsed = request->chunks.size() == request->chunks_total &&
                         item.ParseFromString(std::exchange(request->chunks, {}));
  if (!is_parsed || item.has_chunk() || item.id() != id)
    return Error{ErrorCode::invalid_argument, "the chunks of an item do not make one"};
  request->chunks_total = 0;
  request->chunks_memory = {};
  // If the chunks were a late answer to a request that has ended, they opened a new request by mistake.
  if (!request->lookup && !item.has_request()) open_.erase(id);
  return receive(item);
}

Result<> Session::begin_chunks(OpenRequest& request, uint64_t total) {
  const std::string size = format_size(total);
  if (!request.lookup || request.lookup->questions().awaits_request()) {
    if (total > settings_.max_source_size + envelope_bytes) {
      return over_limit("the request, of " + size + ",", settings_, &Settings::max_source_size);
    }
  } else {
    const uint64_t max_report_bytes = settings_.max_probes * report_bytes_per_probe;
    if (total > std::max(settings_.max_file_size, max_report_bytes) + envelope_bytes)
      return over_limit("a file of " + size, settings_, &Settings::max_file_size);
  }
  auto memory = quotas_.take(peer_.uid, Resource::memory, total);
  if (!memory) return memory.error();
  request.chunks_memory = std::move(*memory);
  request.chunks_total = total;
  request.chunks.reserve(total);
  return {};
}

// Returns the request with this id, and opens it if it is new. If the user has too many, it declines the
// request and returns null.
Session::OpenRequest* Session::open(uint64_t id) {
  if (const auto known = open_.find(id); known != open_.end()) return &known->second;
  auto share = quotas_.take(peer_.uid, Resource::requests);
  if (!share) {
    refuse(id, share.error());
    return nullptr;
  }
  if (open_.empty()) next_heartbeat_ = std::chrono::steady_clock::now() + heartbeat_period;
  OpenRequest& request = open_[id];
  request.request_share = std::move(*share);
  return &request;
}

void Session::cancel(uint64_t id) {
  const auto request = open_.extract(id);
  if (request && request.mapped().lookup) request.mapped().lookup->cancel();
}

void Session::refuse(uint64_t id, const Error& error) {
  cancel(id);
  finish(id, error);
}

void Session::ask(uint64_t id, Question question) {
  v1::ServerItem item;
  write_question(std::move(question), item);
  send(id, std::move(item));
}

void Session::finish(uint64_t id, const Result<Answer>& answer) {
  open_.erase(id);
  Share held;
  if (answer) {
    uint64_t size = answer->log.size() + answer->output->tileir.size();
    for (const Output output : answer->wanted) size += answer->output->code(output).size();
    auto memory = quotas_.take(peer_.uid, Resource::memory, size);
    if (!memory) return finish(id, memory.error());
    held = std::move(*memory);
  }
  // A client that has just supplied the files is not sent them again.
  if (answer && !answer->output->files.empty() && answer->served != Served::compiled) {
    auto memory = quotas_.take_memory_for(peer_.uid, answer->output.get(), answer->output->files.size());
    if (!memory) return finish(id, memory.error());
    outbox_.add_files(id, answer->output, std::move(*memory));
  }
  cache_.count(peer_.uid, answer);
  v1::ServerItem item;
  write_answer(answer, item);
  send(id, std::move(item), std::move(held));
}

// The heartbeat finds out whether the client has gone or has only closed its side. Only a write shows that.
void Session::end_of_input() {
  input_ended_ = true;
  if (has_requests()) send_heartbeat();
}

void Session::tick(std::chrono::steady_clock::time_point now) {
  if (input_ended_) refuse_unanswerable();
  if (!has_requests() || now < next_heartbeat_) return;
  next_heartbeat_ = now + heartbeat_period;
  if (outbox_.empty()) send_heartbeat();
}

void Session::refuse_unanswerable() {
  std::vector<uint64_t> stuck;
  for (const auto& [id, request] : open_) {
    if (!request.lookup || request.lookup->questions().is_open()) stuck.push_back(id);
  }
  for (const uint64_t id : stuck) {
    if (!open_.contains(id)) continue;
    refuse(id, {ErrorCode::unsupported, "the request needs an answer, and the client has closed its side"});
  }
}

void Session::send_heartbeat() {
  const auto& [id, request] = *open_.begin();
  v1::ServerItem item;
  const Stage stage = request.lookup ? request.lookup->stage() : Stage::looking_up;
  item.mutable_progress()->set_stage(static_cast<v1::Progress::Stage>(stage));
  send(id, std::move(item));
}

void Session::send(uint64_t id, v1::ServerItem item, Share memory) {
  item.set_id(id);
  outbox_.add(std::move(item), std::move(memory));
  wake_();
}

}  // namespace kcache::core
