// What `run`, `chat`, `search` and `eval answers` share when they answer from documents.
#pragma once

#include "tools/cli/conversation.hpp"
#include "tools/index/answerer.hpp"

namespace thimble::tools {

class DocumentChat {
 public:
  explicit DocumentChat(const Flags& flags);

  // These three are as a Conversation's.
  bool say(const std::string& question);
  void reset();
  void save();

  [[nodiscard]] const Answerer& answerer() const { return *answerer_; }
  // The reply that `say` would print.
  std::string reply_to(const Answer& answer);

 private:
  // Null unless it is to write this reply.
  Conversation* writer_of(const Answer& answer);

  Flags flags_;
  Threads threads_;
  std::unique_ptr<Answerer> answerer_;
  std::optional<Conversation> model_;
  std::vector<std::string> questions_;
};

// Throws if there are neither documents nor a model.
bool has_documents(const Flags& flags);

// The flags, with the defaults for replies that are written from sources. Throws if they
// contradict each other.
Flags for_documents(Flags flags);

void print_sources(std::span<const Source> sources);

}  // namespace thimble::tools
