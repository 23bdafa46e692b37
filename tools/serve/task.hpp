// What the runtime is to do for one request, whichever API it came by.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/model/chat_format.hpp"
#include "runtime/thimble.hpp"
#include "tools/serve/tables.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

// What is served, and what a request gets unless it says otherwise.
struct Offer {
  const Model* model = nullptr;  // null if replies are only quoted
  core::ChatRules chat;
  bool takes_tools = false;
  std::optional<std::string> document;  // starts the system prompt of every chat
  Request defaults;                     // its `max_tokens` is also the most
  bool has_seed = false;
  bool drops_old_turns = false;
};

enum class Api : uint8_t { kChat, kCompletions, kResponses };

struct Task {
  struct Turn {
    thimble_role role;
    std::string text;
  };
  using Chat = std::vector<Turn>;

  struct Tool {
    std::string name, description;
    std::string parameters;  // as the model is shown them; empty if it takes none
    bool is_disabled = false;
  };

  Api api = Api::kChat;
  const Model* model = nullptr;  // the offer's
  std::variant<Chat, std::string, std::vector<Token>> prompt;
  Request request;  // `start` sets its pointers
  std::vector<std::string> stops;
  std::vector<thimble_bias> biases;
  std::vector<Tool> tools;
  std::vector<std::string> choices;
  Schemas schemas;
  Tables tables;  // of `schemas`, once they are compiled

  json::object preface;  // more fields for the response, or for its first chunk
  bool cites = true;     // a quotation from documents is followed by its heading
  bool streams = false;
  bool streams_usage = false;
  bool returns_tokens = false;
  bool thinks_in_summary = false;  // the client looks for a thought in a reasoning item's summary

  // The runtime reads and writes these in place, from `start` on.
  std::vector<thimble_tool> declared_tools;
  std::vector<const char*> choice_texts;
  std::vector<float> choice_probabilities;

  // The parameter that holds the prompt.
  [[nodiscard]] const char* prompt_name() const;
  [[nodiscard]] bool is_answer_free() const {
    return !schemas.answer && choices.empty() && tables.answer.empty();
  }
  // The task must then stay as it is until the request ends.
  Status start(const Session& session);
  // How many tokens the tools add to the prompt; 0 if that cannot be told. It is for after a
  // `start` that was refused, and leaves some other request in the session.
  [[nodiscard]] uint64_t count_tool_tokens(const Session& session) const;
};

}  // namespace thimble::tools
