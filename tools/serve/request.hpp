// Turns the body of an OpenAI request into what the runtime is to do.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "runtime/model/chat_format.hpp"
#include "runtime/thimble.hpp"
#include "tools/schema/schema.hpp"
#include "tools/serve/http.hpp"

namespace thimble::tools {

// What is served, and what a request gets unless it says otherwise.
struct Offer {
  core::ChatRules chat;
  uint32_t context = 0;
  std::optional<std::string> document;  // starts the system prompt of every chat
  Request defaults;                     // its `max_tokens` is also the most
  bool has_seed = false;
  bool drops_old_turns = false;
};

struct Task {
  struct Turn {
    thimble_role role;
    std::string text;
  };
  using Chat = std::vector<Turn>;
  struct Tool {
    std::string name, description, parameters;
    GrammarWords grammar;
    bool is_disabled = false;
  };

  std::variant<Chat, std::string, std::vector<Token>> prompt;
  Request request;  // `start` sets its pointers
  std::vector<std::string> stops;
  GrammarWords grammar;
  std::vector<Tool> tools;
  std::vector<thimble_tool> declared;  // `start` points these into `tools`

  json::object preface;  // more fields for the response, or for its first chunk
  bool cites = true;     // a quotation from documents is followed by its heading
  bool streams = false;
  bool streams_usage = false;
  bool returns_tokens = false;

  [[nodiscard]] bool is_chat() const { return std::holds_alternative<Chat>(prompt); }
  // The task must then stay as it is until the request ends.
  Status start(const Session& session);
};

// The runtime reads 0 as "off", but a user who asks for no probability mass means the best token.
float runtime_top_p(float asked);
uint64_t random_seed();

// Each throws an ApiError that names the parameter.
Task read_chat_request(const HttpRequest& request, const Offer& offer);
Task read_completion_request(const HttpRequest& request, const Offer& offer);

}  // namespace thimble::tools
