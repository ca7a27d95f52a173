#include "daemon/sessions/session.hpp"

#include "common/tools/list/tool_list.hpp"
#include "daemon/base/large_value.hpp"
#include "daemon/store/entry_label.hpp"

namespace kcache::core {
namespace {

// The protocol promises two heartbeats a second. They are sent on ticks, so this is a little shorter.
constexpr std::chrono::milliseconds heartbeat_period(450);

// An item needs room for the fields around its source or file, and for a report on every allowed probe.
constexpr uint64_t envelope_bytes = 4 * mebibyte;
constexpr uint64_t report_bytes_per_probe = 1 + sizeof(FileSignature) + Digest::size;

// A request is charged this much for what the daemon keeps besides its text.
constexpr uint64_t request_overhead = 2 * kibibyte;
constexpr size_t max_label_tool_bytes = 64;
// The loop does not take the time to look for kernels' names in a larger output.
constexpr uint64_t max_named_output_bytes = 256 * kibibyte;

Error id_in_use() {
  return Error::invalid("a request has the id of another that is still open");
}

Error answers_no_question() {
  return Error::invalid("an item answers no question of its request");
}

Error chunks_make_no_item() {
  return Error::invalid("the chunks of an item do not make one");
}

}  // namespace

Session::Session(const Services& services, const Peer& peer, std::function<void()> wake)
    : services_(services), peer_(peer), wake_(std::move(wake)) {}

// The newest request is cancelled first, so that no waiter takes over an upload only to be cancelled too.
Session::~Session() {
  while (!open_.empty()) cancel(open_.rbegin()->first);
}

template <typename Work, typename Then>
void Session::in_background(uint64_t id, Share memory, Work work, Then then) {
  const uint64_t task = ++background_tasks_;
  open_.at(id).background_task = task;
  auto back_on_loop =
      if_alive(weak_from_this(),
               [this, id, task, then, memory = std::make_shared<Share>(std::move(memory))](auto result) {
                 if (!open_.contains(id) || open_.at(id).background_task != task) return;
                 open_.at(id).background_task.reset();
                 then(open_.at(id), std::move(result), std::move(*memory));
               });
  // The share is moved along, so that it is given back on the loop.
  services_.background.post(peer_.uid, [&loop = services_.loop, work = std::move(work),
                                        back_on_loop = std::move(back_on_loop)]() mutable {
    loop.post([result = work(), back_on_loop = std::move(back_on_loop)]() mutable {
      back_on_loop(std::move(result));
    });
  });
}

void Session::receive(v1::ClientMessage& message) {
  for (v1::ClientItem& item : *message.mutable_items()) {
    if (!broken_) note_if_broken(receive(read_item(std::move(item))));
  }
}

void Session::note_if_broken(const Result<>& received) {
  if (received || broken_) return;
  broken_ = received.error();
  services_.log.note_closed(peer_, *broken_);
  wake_();
}

Result<> Session::receive(ArrivedItem arrived) {
  v1::ClientItem& item = arrived.item;
  const auto request = open_.find(item.id());
  if (request != open_.end() && request->second.background_task && !item.has_cancel()) {
    // A request that has its answer is over, so what still comes for it is late.
    if (request->second.is_answered) return {};
    return answers_no_question();
  }
  if (item.has_request()) return receive_request(arrived);
  if (item.has_chunk()) return receive_chunk(item.id(), item.chunk());
  if (request == open_.end()) return {};
  if (item.has_cancel()) {
    cancel(item.id());
    return {};
  }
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
  if (lookup && arrived.files) {
    Result<FileAnswers>& files = *arrived.files;
    if (!files) return files.error();
    return lookup->questions().on_files(std::move(*files));
  }
  return answers_no_question();
}

Result<> Session::receive_request(ArrivedItem& arrived) {
  const uint64_t id = arrived.item.id();
  OpenRequest* opened = open(id);
  if (opened == nullptr) return {};
  opened->memory = {};
  auto memory = services_.quotas.take(peer_.uid, Resource::memory, arrived.request_bytes + request_overhead);
  if (!memory) {
    refuse(id, memory.error());
    return {};
  }
  opened->memory = std::move(*memory);
  if (!arrived.request) return receive_build(id, *opened, arrived.build.value());
  Result<Request>& request = *arrived.request;
  if (!request) {
    refuse(id, request.error());
    return {};
  }
  if (!opened->lookup) {
    opened->lookup = services_.cache.make_lookup(*this, peer_, id);
    opened->label.tool = request->tool->info().name;
    opened->label.set_name(request->tool->entry_name(*request));
    opened->label.wants_kernel_name = is_made_up_name(opened->label.name);
  }
  if (opened->label.wants_kernel_name) {
    if (const auto kernel = request->tool->guess_kernel_name(*request); !kernel.empty())
      opened->label.set_name(kernel);
  }
  // The lookup may finish during the call, which erases `opened`. This copy keeps the lookup alive.
  const auto lookup = std::dynamic_pointer_cast<Lookup>(opened->lookup);
  if (!lookup) return id_in_use();
  return lookup->on_request(std::move(*request));
}

Result<> Session::receive_build(uint64_t id, OpenRequest& request, const BuildRequest& build) {
  if (request.lookup) return id_in_use();
  const auto lookup = services_.cache.make_build_lookup(*this, peer_, id);
  request.lookup = lookup;
  request.label.tool = build.tool.substr(0, max_label_tool_bytes);
  request.label.set_name(build.name);
  request.label.scope = build.secret.empty() ? scope_of_user(peer_.uid) : scope_of_secret(build.secret);
  return lookup->start(build);
}

Result<> Session::receive_files_piece(uint64_t id, OpenRequest& request, const v1::FilesPiece& piece) {
  ClientQuestions& questions = request.lookup->questions();
  if (auto is_building = questions.on_sign_of_life(); !is_building) return is_building;
  const uint64_t total = piece.total_bytes();
  if ((total != 0) != (request.files_total == 0))
    return Error::invalid("a piece of the files is out of order");
  if (total != 0) {
    const uint64_t limit = questions.max_supply_bytes();
    auto memory = total <= limit ? services_.quotas.take(peer_.uid, Resource::memory, total)
                                 : too_large_to_supply(total, limit);
    if (!memory) {
      refuse(id, memory.error());
      return {};
    }
    request.files_memory = std::move(*memory);
    request.files_total = total;
    request.files.reserve(total);
  }
  if (piece.data().size() > request.files_total - request.files.size())
    return Error::invalid("the pieces of the files are more than their total");
  request.files += piece.data();
  return {};
}

Result<> Session::receive_supply(OpenRequest& request, v1::Supply& message) {
  if (request.files.size() != request.files_total)
    return Error::invalid("the result is damaged: some pieces of its files are missing");
  auto supply = read_supply(message);
  if (!supply) return supply.error();
  supply->files = std::exchange(request.files, {});
  return request.lookup->questions().on_supply(std::move(*supply));
}

Result<> Session::receive_chunk(uint64_t id, const v1::Chunk& chunk) {
  const bool is_first = chunk.total_bytes() != 0;
  if (!is_first && !open_.contains(id)) return {};
  OpenRequest* request = open(id);
  if (request == nullptr) return {};
  if (is_first != (request->chunks_total == 0)) return Error::invalid("a chunk is out of order");
  if (is_first) {
    if (const auto begun = begin_chunks(*request, chunk.total_bytes()); !begun) {
      refuse(id, begun.error());
      return {};
    }
  }
  request->chunks += chunk.data();
  if (request->chunks.size() > request->chunks_total) return chunks_make_no_item();
  if (request->chunks.size() == request->chunks_total) decode_chunks(id, *request);
  return {};
}

void Session::decode_chunks(uint64_t id, OpenRequest& request) {
  request.chunks_total = 0;
  auto decode = [id, chunks = std::exchange(request.chunks, {})]() mutable -> Result<ArrivedItem> {
    v1::ClientItem item;
    const bool is_parsed = item.ParseFromString(std::exchange(chunks, {}));
    if (!is_parsed || item.has_chunk() || item.id() != id) return chunks_make_no_item();
    return read_item(std::move(item));
  };
  const auto take = [this, id](OpenRequest& opened, Result<ArrivedItem> arrived, Share memory) {
    if (!arrived) return note_if_broken(arrived.error());
    // A request takes a share of its own.
    memory = {};
    // If the chunks were a late answer to a request that has ended, they opened a new request by mistake.
    if (!opened.lookup && !arrived->item.has_request()) open_.erase(id);
    note_if_broken(receive(std::move(*arrived)));
    wake_();
  };
  in_background(id, std::move(request.chunks_memory), std::move(decode), take);
}

Result<> Session::begin_chunks(OpenRequest& request, uint64_t total) {
  const std::string size = format_size(total);
  if (!request.lookup || request.lookup->questions().awaits_request()) {
    if (total > services_.settings.max_source_size + envelope_bytes) {
      return over_limit("the request, of " + size + ",", services_.settings, &Settings::max_source_size);
    }
  } else {
    const uint64_t max_report_bytes = services_.settings.max_probes * report_bytes_per_probe;
    if (total > std::max(services_.settings.max_file_size, max_report_bytes) + envelope_bytes)
      return over_limit("a file of " + size, services_.settings, &Settings::max_file_size);
  }
  auto memory = services_.quotas.take(peer_.uid, Resource::memory, total);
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
  auto share = services_.quotas.take(peer_.uid, Resource::requests);
  if (!share) {
    refuse(id, share.error());
    return nullptr;
  }
  const TimePoint now = std::chrono::steady_clock::now();
  if (open_.empty()) next_heartbeat_ = now + heartbeat_period;
  OpenRequest& request = open_[id];
  request.label = {peer_.uid, peer_.pid, now};
  request.request_share = std::move(*share);
  return &request;
}

void Session::cancel(uint64_t id) {
  const auto request = open_.extract(id);
  if (request && request.mapped().lookup) request.mapped().lookup->cancel();
}

void Session::refuse(uint64_t id, const Error& error) {
  if (const auto request = open_.find(id); request != open_.end()) {
    if (const auto lookup = std::exchange(request->second.lookup, nullptr)) lookup->cancel();
  }
  finish(id, error);
}

void Session::ask(uint64_t id, Question question) {
  v1::ServerItem item;
  write_question(std::move(question), item);
  send(id, std::move(item));
}

Result<> Session::hold(uint64_t id, Holding what, uint64_t bytes) {
  Share& held = open_.at(id).held.at(static_cast<size_t>(what));
  held = {};
  if (bytes == 0) return {};
  auto memory = services_.quotas.take(peer_.uid, Resource::memory, bytes);
  if (memory) {
    held = std::move(*memory);
    return {};
  }
  services_.loop.post(if_alive(weak_from_this(), [this, id, error = memory.error()] {
    if (open_.contains(id) && open_.at(id).lookup) refuse(id, error);
  }));
  return memory.error();
}

bool Session::try_hold_lists(uint64_t id, const void* lists, uint64_t bytes) {
  std::shared_ptr<Share>& held = open_.at(id).lists_memory;
  held.reset();
  if (auto memory = services_.quotas.take_memory_for(peer_.uid, lists, bytes)) held = std::move(*memory);
  return held != nullptr;
}

void Session::finish(uint64_t id, const Result<Answer>& answer) {
  Share held;
  uint64_t size = 0;
  if (answer) {
    // What the request has held so far is given back first, so that the answer has the whole quota.
    OpenRequest& request = open_.at(id);
    request.lookup.reset();
    request.memory = {};
    request.files_memory = {};
    request.held = {};
    request.lists_memory.reset();
    request.is_answered = true;

    size = answer->log.size() + answer->output->tileir.size();
    for (const Output output : answer->wanted) size += answer->output->code(output).size();
    auto memory = services_.quotas.take(peer_.uid, Resource::memory, size);
    if (!memory) return finish(id, memory.error());
    held = std::move(*memory);
  }
  // A client that has just supplied the files is not sent them again.
  if (answer && !answer->output->files.empty() && answer->served != Served::compiled) {
    auto memory =
        services_.quotas.take_memory_for(peer_.uid, answer->output.get(), answer->output->files.size());
    if (!memory) return finish(id, memory.error());
    outbox_.add_files(id, answer->output, std::move(*memory));
  }
  note_end(id, answer);
  if (size > max_chunk_bytes) return send_large_answer(id, *answer, std::move(held));
  open_.erase(id);
  v1::ServerItem item;
  write_answer(answer, item);
  send(id, std::move(item), std::move(held));
}

// A request that was refused for the user's number of requests was never open.
void Session::note_end(uint64_t id, const Result<Answer>& answer) {
  const TimePoint now = std::chrono::steady_clock::now();
  const auto request = open_.find(id);
  RequestLabel label =
      request != open_.end() ? std::move(request->second.label) : RequestLabel{peer_.uid, peer_.pid, now};
  if (answer && label.wants_kernel_name && answer->output->size() <= max_named_output_bytes) {
    if (const auto kernels = label_of(*answer->output).kernels; !kernels.empty())
      label.set_name(kernels.front());
  }
  services_.cache.count(peer_.uid, answer, now - label.arrived_at);
  services_.log.note(label, answer, now - label.arrived_at);
  if (answer && answer->is_counted() && answer->served == Served::hit)
    services_.activity.note_hit(std::move(label));
}

void Session::send_large_answer(uint64_t id, const Answer& answer, Share memory) {
  const auto encode = [id, answer] {
    v1::ServerItem item;
    item.set_id(id);
    write_answer(answer, item);
    return share_large(item.SerializeAsString(), item.ByteSizeLong());
  };
  in_background(id, std::move(memory), encode,
                [this, id](OpenRequest& /*request*/, auto encoded, Share held) {
                  open_.erase(id);
                  outbox_.add_encoded(id, std::move(encoded), std::move(held));
                  wake_();
                });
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
    if (request.background_task) continue;
    if (!request.lookup || request.lookup->questions().is_open()) stuck.push_back(id);
  }
  for (const uint64_t id : stuck) {
    if (!open_.contains(id)) continue;
    refuse(id, Error::unsupported("the request needs an answer, and the client has closed its side"));
  }
}

void Session::list_requests(std::vector<ActiveRequest>& into) const {
  for (const auto& [id, request] : open_) {
    if (request.lookup) into.push_back({&request.label, request.lookup->stage()});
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
