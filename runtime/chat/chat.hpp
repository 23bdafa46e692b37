// Renders a conversation in the model's chat format. Markers are added as token ids, so nothing in
// a message can become one.
#pragma once

#include <span>

#include "runtime/model/chat_format.hpp"
#include "runtime/text/tokenizer.hpp"

namespace thimble::core {

struct ChatOptions {
  // End by opening the assistant's turn, or by leaving it open if the last message is its own.
  bool reply = true;
  thimble_thinking thinking = THIMBLE_THINKING_DEFAULT;
  // If not 0, the oldest turns are dropped until the prompt leaves room for the reply in so many
  // tokens, or only the system prompt and the last turn are left.
  size_t context = 0;
  // As in thimble_request.
  size_t reserve_tokens = 0;
  size_t max_tokens = 0;
  // The reply is the answer alone, even if the format would open a thought.
  bool answers_at_once = false;
  std::span<const thimble_tool> tools;  // that have passed check_tools
};

struct ChatOutline {
  uint32_t dropped_messages = 0;
  uint32_t dropped_tokens = 0;
  // How many tokens this prompt shares with another chat that has its system prompt, and how many
  // with its own next turn.
  uint32_t system_end = 0;
  uint32_t messages_end = 0;
  Thought thought = Thought::kNone;  // at the start of the reply
  // The chat declares tools, or has calls. With results alone, the caller spells the calls itself.
  bool has_tools = false;
};

// `sink` must be empty.
Status render_chat(const ChatFormat& format, const Tokenizer& tokenizer,
                   std::span<const thimble_message> messages, const ChatOptions& options,
                   TokenSink& sink, ChatOutline& outline);

// Without the white space, or the line breaks, at the ends that `trim` names.
std::string_view trimmed(std::string_view text, Trim trim);

}  // namespace thimble::core
