#pragma once

#include "daemon/search/client_questions.hpp"
#include "daemon/toolkits/toolkit_uploads.hpp"

namespace kcache::core {

// Finds the daemon's copy of the toolkit that one request names. If there is none, it has the client upload
// the toolkit, where that is allowed. Its Lookup owns it, together with the ToolkitUploads during an upload.
class ToolkitResolver final : public Uploader, public std::enable_shared_from_this<ToolkitResolver> {
 public:
  using Done = std::function<void(Result<std::shared_ptr<Toolkit>> toolkit, Request request)>;

  ToolkitResolver(const Settings& settings, const Toolkits& toolkits, ToolkitUploads& uploads, StatMemo& memo,
                  ClientQuestions& questions, const Peer& peer)
      : settings_(settings),
        toolkits_(toolkits),
        uploads_(uploads),
        memo_(memo),
        questions_(questions),
        peer_(peer) {}

  // If the client has to hash its toolkit first, the request is asked for again and `done` is never called.
  void resolve(Request request, Done done);
  // From now on, a toolkit that only a bundle describes will not do.
  void need_compiler() { needs_compiler_ = true; }
  void cancel();
  // Returns whether this request has offered its toolkit to the daemon.
  bool has_offered() const { return has_offered_; }

  void fetch_piece(const ToolkitQuestion& question) override;
  void adopted(const Result<>& outcome) override;

 private:
  // A request that waits while its toolkit is uploaded, promoted or copied.
  struct Pending {
    Digest toolkit;
    Request request;
    Done done;
  };

  Result<std::shared_ptr<Toolkit>> choose_own(const Request& request) const;
  void open_waiting(Request request, Done done);
  bool fill_in_digests(Request& request);
  void use(std::shared_ptr<Toolkit> toolkit, Request request, Done done);
  void upload(const Digest& key, Request request, Done done);

  const Settings& settings_;
  const Toolkits& toolkits_;
  ToolkitUploads& uploads_;
  StatMemo& memo_;
  ClientQuestions& questions_;
  const Peer peer_;
  std::optional<Pending> pending_;
  bool has_offered_ = false;
  bool needs_compiler_ = false;
};

}  // namespace kcache::core
