#include "runtime/text/chat.hpp"

#include <algorithm>
#include <array>

#include "runtime/base/utf8.hpp"

namespace thimble::core {
namespace {

using Messages = std::span<const thimble_message>;

// What becomes of the thoughts in the assistant's past messages.
enum class Thoughts : uint8_t { kKept, kKeptAfterLastQuestion, kKeptInLastReply };

struct Rules {
  const char* name;
  bool trims = false;  // white space around a message
  bool has_tools = false;
  bool system_only_first = false;
  bool skips_empty_system = false;
  Thoughts thoughts = Thoughts::kKept;
  // What a reply is opened with after its role, with thinking on and off.
  std::string_view think, answer;
};

constexpr std::string_view kNoThoughts = "<think>\n\n</think>\n\n";

// The rules of each ChatStyle, in its order.
constexpr std::array<Rules, 7> kRules = {{
    {.name = "chatml", .has_tools = true},
    {.name = "chatml-thinking",
     .has_tools = true,
     .thoughts = Thoughts::kKeptAfterLastQuestion,
     .answer = kNoThoughts},
    {.name = "qwen3.5",
     .trims = true,
     .system_only_first = true,
     .thoughts = Thoughts::kKeptAfterLastQuestion,
     .think = "<think>\n",
     .answer = kNoThoughts},
    {.name = "llama3", .trims = true},
    {.name = "gemma", .trims = true, .system_only_first = true},
    {.name = "lfm2", .skips_empty_system = true},
    {.name = "lfm2.5", .skips_empty_system = true, .thoughts = Thoughts::kKeptInLastReply},
}};

constexpr std::array<std::string_view, 3> kRoleLines = {"system\n", "user\n", "assistant\n"};

const Rules& rules_of(const ChatFormat& format) {
  return kRules[static_cast<size_t>(format.style)];
}

std::string_view text_of(const thimble_message& message) { return {message.text, message.size}; }

std::string_view without_thoughts(std::string_view reply, bool trim) {
  const size_t end = reply.rfind(kThoughtEnd);
  if (end == std::string_view::npos) return reply;
  reply.remove_prefix(end + kThoughtEnd.size());
  while (has_prefix(reply, "\n")) reply.remove_prefix(1);
  return trim ? trimmed(reply) : reply;
}

// Control tokens stand between messages, so each is tokenized the same with or without the others.
struct Renderer {
  const ChatFormat& format;
  const Rules& rules;
  const Tokenizer& tokenizer;
  const ChatOptions& options;
  const thimble_message* thoughts_from;           // the first message that keeps its thoughts
  const thimble_message* inner_system = nullptr;  // Gemma's goes into the first turn
  std::string_view begun;  // of the reply, by a last message that is the assistant's

  Status encode(const Passage& passage, TokenSink& sink) const {
    return tokenizer.encode(passage, false, sink);
  }

  Status open_turn(thimble_role role, Passage body, TokenSink& sink) const {
    const bool is_model = format.style == ChatStyle::kGemma && role == THIMBLE_ROLE_ASSISTANT;
    body.lead = is_model ? "model\n" : kRoleLines[static_cast<size_t>(role)];
    sink.add(format.turn_start);
    if (format.style == ChatStyle::kLlama3) {
      THIMBLE_TRY(encode({slice(body.lead, 0, body.lead.size() - 1)}, sink));
      sink.add(format.header_end);
      body.lead = "\n\n";
    }
    return encode(body, sink);
  }

  Status close_turn(TokenSink& sink) const {
    sink.add(format.turn_end);
    return format.style == ChatStyle::kLlama3 ? Status{} : encode({"\n"}, sink);
  }

  [[nodiscard]] std::string_view shown(const thimble_message& message) const {
    const std::string_view text = rules.trims ? trimmed(text_of(message)) : text_of(message);
    const bool keeps = message.role != THIMBLE_ROLE_ASSISTANT || &message >= thoughts_from;
    return keeps ? text : without_thoughts(text, rules.thoughts == Thoughts::kKeptInLastReply);
  }

  // Takes all the tool results that come first, as they share a user's turn.
  Status add_tool_results(Messages& messages, TokenSink& sink) const {
    sink.add(format.turn_start);
    // Each piece ends after a line break and before a tag, where words are split anyway.
    for (std::string_view lead = "user\n<tool_response>\n";; lead = "<tool_response>\n") {
      THIMBLE_TRY(encode({lead, text_of(messages[0]), "\n"}, sink));
      messages = messages.subspan(1);
      if (messages.empty() || messages[0].role != THIMBLE_ROLE_TOOL) break;
      THIMBLE_TRY(encode({"</tool_response>\n"}, sink));
    }
    return encode({"</tool_response>"}, sink);
  }

  Status add(Messages messages, TokenSink& sink, const thimble_message* system = nullptr) const {
    for (; !messages.empty(); system = nullptr) {
      if (const thimble_message& next = messages[0]; next.role == THIMBLE_ROLE_TOOL) {
        THIMBLE_TRY(add_tool_results(messages, sink));
      } else {
        const Passage body = system == nullptr ? Passage{.text = shown(next)}
                                               : Passage{{}, text_of(*system), "\n\n", shown(next)};
        THIMBLE_TRY(open_turn(next.role, body, sink));
        messages = messages.subspan(1);
      }
      THIMBLE_TRY(close_turn(sink));
    }
    return {};
  }

  // `system` is the system messages that the chat starts with.
  Status add_system(Messages system, TokenSink& sink) const {
    const std::string_view first = system.empty() ? format.default_system : shown(system[0]);
    if (!format.system_lead.empty()) {
      sink.add(format.turn_start);
      THIMBLE_TRY(encode({"system"}, sink));
      sink.add(format.header_end);
      THIMBLE_TRY(encode({format.system_lead, first}, sink));
      THIMBLE_TRY(close_turn(sink));
    } else if (!first.empty() || (!system.empty() && !rules.skips_empty_system)) {
      THIMBLE_TRY(open_turn(THIMBLE_ROLE_SYSTEM, {.text = first}, sink));
      THIMBLE_TRY(close_turn(sink));
    }
    return system.empty() ? Status{} : add(system.subspan(1), sink);
  }

  // The start of Gemma's first turn.
  Status add_inner_system(TokenSink& sink) const {
    return open_turn(THIMBLE_ROLE_USER, {{}, text_of(*inner_system), "\n\n"}, sink);
  }

  [[nodiscard]] bool thinks() const {
    if (options.thinking == THIMBLE_THINKING_DEFAULT) return format.thinks_by_default;
    return options.thinking == THIMBLE_THINKING_ON;
  }

  [[nodiscard]] bool has_begun_with_thought() const {
    return has_prefix(begun, kThoughtStart) || begun.find(kThoughtEnd) != std::string_view::npos;
  }

  Status open_reply(TokenSink& sink) const {
    if (!options.reply) return {};
    Passage body{.tail = rules.answer, .more_text = begun};
    if (begun.empty() && thinks()) body.tail = rules.think;
    if (has_begun_with_thought()) body.tail = {};
    return open_turn(THIMBLE_ROLE_ASSISTANT, body, sink);
  }

  [[nodiscard]] Thought thought() const {
    if (rules.answer.empty()) return Thought::kNone;
    if (begun.empty() && thinks()) return rules.think.empty() ? Thought::kPossible : Thought::kOpen;
    const bool is_closed = begun.find(kThoughtEnd) != std::string_view::npos;
    return has_prefix(begun, kThoughtStart) && !is_closed ? Thought::kOpen : Thought::kNone;
  }

  // The most tokens that the prompt may have. A reserve that the system prompt leaves no room for
  // would cost every turn and still not be met, so the reply then shares that room with the turns.
  [[nodiscard]] size_t token_budget(size_t system_tokens) const {
    const size_t room = options.context - std::min(system_tokens, options.context);
    if (options.reserve_tokens < room) return options.context - options.reserve_tokens;
    return options.context - std::min(options.max_tokens, room / 4);
  }

  // Whole turns go, so that what is kept starts with a user's message.
  Status drop_oldest(size_t kept_tokens, Messages& turns, ChatOutline& outline) const {
    TokenSink all{{}, kept_tokens};
    THIMBLE_TRY(add(turns, all, inner_system));
    THIMBLE_TRY(open_reply(all));
    TokenSink gone;
    while (all.count - gone.count > token_budget(outline.system_end)) {
      size_t next = 1;
      while (next < turns.size() && turns[next].role != THIMBLE_ROLE_USER) ++next;
      if (next >= turns.size()) break;
      THIMBLE_TRY(add(turns.first(next), gone));
      turns = turns.subspan(next);
      outline.dropped_messages += static_cast<uint32_t>(next);
      outline.dropped_tokens = static_cast<uint32_t>(gone.count);
    }
    return {};
  }
};

Status check(const ChatFormat& format, Messages messages, const ChatOptions& options) {
  if (!format.present) {
    return {THIMBLE_UNSUPPORTED, "the model has no chat format, so it takes only raw text"};
  }
  if (messages.empty()) return invalid("a chat needs at least one message");
  const Rules& rules = rules_of(format);
  for (const thimble_message& message : messages) {
    if (message.role < THIMBLE_ROLE_SYSTEM || message.role > THIMBLE_ROLE_TOOL) {
      return invalid("a message's role is not system, user, assistant or tool");
    }
    if (message.text == nullptr && message.size > 0) return invalid("a message's text is null");
    if (message.role == THIMBLE_ROLE_TOOL && !rules.has_tools) {
      return {THIMBLE_UNSUPPORTED, "tool results are not supported in this model's chat format"};
    }
    if (message.role == THIMBLE_ROLE_SYSTEM && rules.system_only_first &&
        &message != messages.data()) {
      return invalid("this model's chat format takes a system message only as the first");
    }
  }
  const bool ends_with_reply = messages.back().role == THIMBLE_ROLE_ASSISTANT;
  if (rules.thoughts == Thoughts::kKeptAfterLastQuestion && ends_with_reply && !options.reply) {
    return invalid("a prefix for this model cannot end with the assistant's message");
  }
  const auto is_question = [](const thimble_message& m) { return m.role == THIMBLE_ROLE_USER; };
  if (rules.system_only_first && options.reply &&
      std::none_of(messages.begin(), messages.end(), is_question)) {
    return invalid("a chat with this model needs a user's message");
  }
  return {};
}

const thimble_message* first_with_thoughts(const Rules& rules, Messages messages) {
  if (rules.thoughts == Thoughts::kKept) return messages.data();
  const thimble_role role =
      rules.thoughts == Thoughts::kKeptInLastReply ? THIMBLE_ROLE_ASSISTANT : THIMBLE_ROLE_USER;
  const auto found =
      std::find_if(messages.rbegin(), messages.rend(),
                   [&](const thimble_message& message) { return message.role == role; });
  return found == messages.rend() ? &messages.back() : &*found;
}

}  // namespace

const char* name_of(const ChatFormat& format) {
  return format.present ? rules_of(format).name : "none";
}

Status render_chat(const ChatFormat& format, const Tokenizer& tokenizer, Messages messages,
                   const ChatOptions& options, TokenSink& sink, ChatOutline& outline) {
  // Encoding an empty text adds no token. It is done for its error, if the model has no tokenizer.
  THIMBLE_TRY(tokenizer.encode({}, false, sink));
  THIMBLE_TRY(check(format, messages, options));
  const Rules& rules = rules_of(format);
  Renderer renderer{format, rules, tokenizer, options, first_with_thoughts(rules, messages)};
  if (options.reply && messages.back().role == THIMBLE_ROLE_ASSISTANT) {
    renderer.begun = text_of(messages.back());
    messages = messages.first(messages.size() - 1);
  }
  outline.thought = renderer.thought();
  size_t system = 0;
  while (system < messages.size() && messages[system].role == THIMBLE_ROLE_SYSTEM) ++system;
  auto turns = messages.subspan(system);
  if (format.bos != kNoToken) sink.add(format.bos);
  TokenSink shared{{}, sink.count};
  if (format.style == ChatStyle::kGemma && system > 0) {
    renderer.inner_system = messages.data();
    THIMBLE_TRY(renderer.add_inner_system(turns.empty() ? sink : shared));
  } else {
    THIMBLE_TRY(renderer.add_system(messages.first(system), sink));
  }
  outline.system_end = static_cast<uint32_t>(std::max(sink.count, shared.count));
  if (options.context > 0) THIMBLE_TRY(renderer.drop_oldest(sink.count, turns, outline));
  THIMBLE_TRY(renderer.add(turns, sink, renderer.inner_system));
  outline.messages_end = static_cast<uint32_t>(sink.count);
  return renderer.open_reply(sink);
}

}  // namespace thimble::core
