// Writes a chat's past calls and their results in the model's tool format.
#pragma once

#include <span>

#include "runtime/base/json.hpp"
#include "runtime/chat/prompt_writer.hpp"

namespace thimble::core {

using Messages = std::span<const thimble_message>;

// The text of a THIMBLE_ROLE_CALL message.
struct PastCall {
  std::string_view name;
  Json arguments;

  static Status read(const thimble_message& message, PastCall& call);
};

// Writes the Calls part: the calls of one reply, which have been read without an error.
void write_calls(Messages calls, PromptWriter& prompt);
// `call` is the message that it answers, or null if the chat has none.
void write_result(std::string_view result, const thimble_message* call, PromptWriter& prompt);

}  // namespace thimble::core
