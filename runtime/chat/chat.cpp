#include "runtime/chat/chat.hpp"

#include <algorithm>

#include "runtime/base/utf8.hpp"
#include "runtime/chat/calls.hpp"
#include "runtime/chat/declarations.hpp"
#include "runtime/model/schema.hpp"

namespace thimble::core {
namespace {

using schema::PastThoughts;
using schema::SparedThoughts;
using schema::TrimmedText;

constexpr size_t kNowhere = std::string_view::npos;

std::string_view text_of(const thimble_message& message) { return {message.text, message.size}; }

// An empty word, which stands for one that the format lacks, is nowhere.
size_t find_word(std::string_view text, std::string_view word) {
  return word.empty() ? kNowhere : text.find(word);
}

bool starts_with_word(std::string_view text, std::string_view word) {
  return !word.empty() && has_prefix(text, word);
}

bool ends_with_word(std::string_view text, std::string_view word) {
  return !word.empty() && word.size() <= text.size() &&
         slice(text, text.size() - word.size()) == word;
}

bool is_too_long(const Status& status) { return status.code == THIMBLE_INPUT_TOO_LONG; }

// Those at the start that have this role.
Messages leading(Messages messages, thimble_role role) {
  size_t count = 0;
  while (count < messages.size() && messages[count].role == role) ++count;
  return messages.first(count);
}

Status check_message(const thimble_message& message) {
  if (message.role < THIMBLE_ROLE_SYSTEM || message.role > THIMBLE_ROLE_CALL) {
    return invalid("a message's role is not system, user, assistant, call or tool");
  }
  if (message.text == nullptr && message.size > 0) return invalid("a message's text is null");
  PastCall call;
  return message.role == THIMBLE_ROLE_CALL ? PastCall::read(message, call) : Status{};
}

// One chat, which can be written with or without its oldest turns.
class ChatRenderer {
 public:
  ChatRenderer(const ChatFormat& format, const Tokenizer& tokenizer, Messages messages,
               const ChatOptions& options)
      : format_(format),
        rules_(format.rules()),
        tokenizer_(tokenizer),
        options_(options),
        thinking_(options.thinking),
        first_spared_(first_spared(messages)) {
    if (options.reply && messages.back().role == THIMBLE_ROLE_ASSISTANT) {
      begun_ = text_of(messages.back());
      messages = messages.first(messages.size() - 1);
    }
    system_ = leading(messages, THIMBLE_ROLE_SYSTEM);
    turns_ = messages.subspan(system_.size());
    for (size_t turn = 0; turn < turns_.size(); ++turn) {
      if (turns_[turn].role == THIMBLE_ROLE_USER) last_question_ = turn;
    }
    const std::string_view prompt = system_.empty() ? "" : text_of(system_[0]);
    if (find_word(prompt, rules_.think_word) != kNowhere) thinking_ = THIMBLE_THINKING_ON;
    if (find_word(prompt, rules_.no_think_word) != kNowhere) thinking_ = THIMBLE_THINKING_OFF;
  }

  Status render(TokenSink& sink, ChatOutline& outline) const {
    const bool ends_with_reply = !turns_.empty() && turns_.back().role == THIMBLE_ROLE_ASSISTANT;
    if (!options_.reply && ends_with_reply &&
        rules_.spared_thoughts == SparedThoughts::AfterLastQuestion) {
      return invalid("a prefix for this model cannot end with the assistant's message");
    }
    if (options_.reply && rules_.needs_question && next_question(0) == turns_.size())
      return no_question();
    const Status whole = write(0, SIZE_MAX, sink, outline);
    // A format with no markers has all its messages in one text, which fewer turns may fit in.
    if (options_.context == 0 || (!whole.ok() && !is_too_long(whole))) return whole;
    const size_t all_tokens = sink.count;
    const size_t budget = token_budget(outline.system_end);
    if (whole.ok() && all_tokens <= budget) return {};

    size_t first_turn = 0;
    THIMBLE_TRY(find_first_turn(budget, first_turn));
    sink = {sink.tokens};
    THIMBLE_TRY(write(first_turn, SIZE_MAX, sink, outline));
    outline.dropped_messages = static_cast<uint32_t>(first_turn);
    TokenSink dropped{{}, whole.ok() ? all_tokens - std::min(all_tokens, sink.count) : 0};
    for (size_t turn = 0; turn < first_turn && !whole.ok(); ++turn)
      THIMBLE_TRY(count_tokens(text_of(turns_[turn]), dropped));
    outline.dropped_tokens = static_cast<uint32_t>(dropped.count);
    return {};
  }

 private:
  [[nodiscard]] std::string_view trim(TrimmedText kind, std::string_view text) const {
    return trimmed(text, rules_.trims[static_cast<size_t>(kind)]);
  }

  // The replies from this message on keep their thoughts as they are.
  [[nodiscard]] const thimble_message* first_spared(Messages messages) const {
    if (rules_.past_thoughts == PastThoughts::Kept) return messages.data();
    if (rules_.spared_thoughts == SparedThoughts::None) return messages.data() + messages.size();
    const bool is_last_reply = rules_.spared_thoughts == SparedThoughts::LastReply;
    const thimble_role role = is_last_reply ? THIMBLE_ROLE_ASSISTANT : THIMBLE_ROLE_USER;
    const auto found =
        std::find_if(messages.rbegin(), messages.rend(),
                     [&](const thimble_message& message) { return message.role == role; });
    return found == messages.rend() ? &messages.back() : &*found;
  }

  // How a reply that has not been begun would start, after all that has been written.
  [[nodiscard]] Thought usual_thought(const PromptWriter& writer) const {
    const Thought usual = rules_.thought_at_start[static_cast<size_t>(thinking_)];
    const schema::ToolJoint* joint = writer.tool_joint_to(ChatPart::Reply);
    if (joint == nullptr) return usual;
    return joint->opens_thought() ? Thought::kOpen : std::min(usual, Thought::kPossible);
  }

  // Returns how the reply stands towards a thought.
  Thought write_last_part(PromptWriter& writer) const {
    if (begun_.empty()) {
      const Thought usual = usual_thought(writer);
      const bool skips_thought = options_.answers_at_once && usual == Thought::kOpen;
      const ChatPart reply = skips_thought ? ChatPart::BegunAnswer : ChatPart::Reply;
      writer.begin(options_.reply ? reply : ChatPart::End);
      return skips_thought ? Thought::kNone : usual;
    }
    const bool has_start = starts_with_word(begun_, rules_.thought_markers.start);
    const bool has_end = find_word(begun_, rules_.thought_markers.end) != kNowhere;
    writer.begin(has_start || has_end ? ChatPart::BegunThought : ChatPart::BegunAnswer);
    writer.add(begun_);
    return has_start && !has_end ? Thought::kOpen : Thought::kNone;
  }

  // The words that switch thinking are left out, and what remains is trimmed.
  void write_system_prompt(std::string_view text, PromptWriter& writer) const {
    const std::array words = {rules_.no_think_word, rules_.think_word};
    text = trim(TrimmedText::System, text);
    for (const std::string_view word : words) {
      if (starts_with_word(text, word)) text = trim(TrimmedText::System, slice(text, word.size()));
      if (ends_with_word(text, word))
        text = trim(TrimmedText::System, slice(text, 0, text.size() - word.size()));
    }
    // With no joint of its own, an empty system prompt before the tools is as good as none.
    const bool is_left_out = text.empty() && !options_.tools.empty() &&
                             writer.tool_joint_to(ChatPart::EmptySystem) == nullptr;
    if (is_left_out) return;
    writer.begin(text.empty() ? ChatPart::EmptySystem : ChatPart::System);
    size_t written = 0;
    for (size_t at = 0; at < text.size() && !rules_.think_word.empty(); ++at) {
      for (const std::string_view word : words) {
        if (at < written || !starts_with_word(slice(text, at), word)) continue;
        writer.add(slice(text, written, at));
        written = at + word.size();
      }
    }
    writer.add(slice(text, written));
  }

  // The system messages and the tools.
  void write_head(PromptWriter& writer) const {
    const bool declares = !options_.tools.empty();
    const bool declares_first = declares && writer.tools().rules().declares_first();
    if (declares) writer.set_place(JointPlace::BesideTools);
    if (declares_first) write_declarations(options_.tools, writer);
    if (!system_.empty()) write_system_prompt(text_of(system_[0]), writer);
    if (declares && !declares_first) write_declarations(options_.tools, writer);
    for (size_t i = 1; i < system_.size(); ++i) write_plain_message(system_[i], writer);
  }

  void write_plain_message(const thimble_message& message, PromptWriter& writer) const {
    const bool is_user = message.role == THIMBLE_ROLE_USER;
    writer.begin(is_user ? ChatPart::User : ChatPart::LaterSystem);
    writer.add(trim(is_user ? TrimmedText::User : TrimmedText::LaterSystem, text_of(message)));
  }

  // Writes a past reply's thought, if it has a part of its own, and returns the rest of the reply.
  std::string_view write_thought(const thimble_message& message, PromptWriter& writer) const {
    const std::string_view text = trim(TrimmedText::Reply, text_of(message));
    const auto [start, end] = rules_.thought_markers;
    const bool is_laid_out = writer.tool_joint_to(ChatPart::Thought) != nullptr;
    if (&message >= first_spared_ && !is_laid_out) return text;
    const size_t thought_end = find_word(text, end);
    if (thought_end == kNowhere) {
      if (!rules_.drops_unfinished_thoughts) return text;
      return trim(TrimmedText::Reply,
                  slice(text, 0, std::min(text.size(), find_word(text, start))));
    }
    if (is_laid_out || rules_.past_thoughts == PastThoughts::Rewritten) {
      std::string_view thought = slice(text, 0, thought_end);
      if (const size_t at = thought.rfind(start); at != kNowhere)
        thought.remove_prefix(at + start.size());
      writer.begin(ChatPart::Thought);
      writer.add(trim(TrimmedText::Thought, is_laid_out ? trimmed(thought) : thought));
    }
    const std::string_view answer = slice(text, text.rfind(end) + end.size());
    return trim(TrimmedText::Answer,
                is_laid_out ? trimmed(answer, {schema::Space::LineBreaks}) : answer);
  }

  void write_past_reply(const thimble_message& message, bool has_calls,
                        PromptWriter& writer) const {
    if (has_calls && writer.tools().rules().has_only_calls()) return;
    const bool is_empty = trim(TrimmedText::Reply, text_of(message)).empty();
    if (is_empty && !has_calls && rules_.refuses_empty_replies) {
      return writer.fail(
          invalid("this model's chat format takes no empty message from the assistant"));
    }
    std::string_view text = write_thought(message, writer);
    if (has_calls) {
      const schema::Trim& ends = writer.tools().rules().text_before_calls();
      text = trimmed(text, {ends.start(), ends.end()});
      if (text.empty()) return;
    }
    writer.begin(ChatPart::Assistant);
    writer.add(text);
  }

  // Writes a message, or a reply with its calls and their results. Returns how many messages it
  // was.
  size_t write_turn(Messages turns, PromptWriter& writer) const {
    const thimble_message& first = turns[0];
    if (first.role == THIMBLE_ROLE_USER || first.role == THIMBLE_ROLE_SYSTEM) {
      write_plain_message(first, writer);
      return 1;
    }
    const size_t said = first.role == THIMBLE_ROLE_ASSISTANT ? 1 : 0;
    const Messages calls = leading(turns.subspan(said), THIMBLE_ROLE_CALL);
    const Messages results = leading(turns.subspan(said + calls.size()), THIMBLE_ROLE_TOOL);
    if (!calls.empty() && &first > &turns_[last_question_])
      writer.set_place(JointPlace::AfterQuestion);
    if (said > 0) write_past_reply(first, !calls.empty(), writer);
    if (!calls.empty()) write_calls(calls, writer);
    for (size_t i = 0; i < results.size(); ++i) {
      write_result(text_of(results[i]), i < calls.size() ? &calls[i] : nullptr, writer);
    }
    return said + calls.size() + results.size();
  }

  // Leaves out the turns before `first_turn`, and gives up once there are more than `most_tokens`.
  Status write(size_t first_turn, size_t most_tokens, TokenSink& sink, ChatOutline& outline) const {
    Messages turns = turns_.subspan(first_turn);
    const bool has_turns = !turns.empty();
    const bool assistant_speaks_first = has_turns && turns[0].role == THIMBLE_ROLE_ASSISTANT;
    PromptWriter writer(format_, {thinking_, assistant_speaks_first}, tokenizer_, sink);
    write_head(writer);
    writer.note_next_closing(outline.system_end);
    while (!turns.empty() && writer.ok()) {
      if (sink.count > most_tokens) return {};
      turns = turns.subspan(write_turn(turns, writer));
      writer.set_place(JointPlace::Anywhere);
    }
    writer.note_next_closing(outline.messages_end);
    outline.thought = write_last_part(writer);
    if (!has_turns) outline.system_end = outline.messages_end;
    return writer.finish();
  }

  // A text that is too long for the tokenizer is counted in pieces.
  Status count_tokens(std::string_view text, TokenSink& counter) const {
    for (size_t most = text.size(); !text.empty();) {
      size_t size = std::min(most, text.size());
      while (size > 1 && size < text.size() && !starts_character(text[size])) --size;
      const Status status = tokenizer_.encode(slice(text, 0, size), false, counter);
      if (is_too_long(status) && most > 1) {
        most /= 2;
      } else {
        THIMBLE_TRY(status);
        text.remove_prefix(size);
      }
    }
    return {};
  }

  // The most tokens that the prompt may have. A reserve that the system prompt leaves no room for
  // would cost every turn and still not be met, so the reply then shares that room with the turns.
  [[nodiscard]] size_t token_budget(size_t system_tokens) const {
    const size_t room = options_.context - std::min(system_tokens, options_.context);
    if (options_.reserve_tokens < room) return options_.context - options_.reserve_tokens;
    return options_.context - std::min(options_.max_tokens, room / 4);
  }

  [[nodiscard]] size_t next_question(size_t turn) const {
    while (turn < turns_.size() && turns_[turn].role != THIMBLE_ROLE_USER) ++turn;
    return turn;
  }

  // Whole turns go, so that what is kept starts with a user's message: the first from which the
  // prompt fits, or else the last. It is found by bisection.
  Status find_first_turn(size_t budget, size_t& first_turn) const {
    first_turn = last_question_;
    size_t low = 1;
    size_t high = first_turn;
    while (low < high) {
      const size_t middle = low + (high - low) / 2;
      const size_t question = next_question(middle);
      TokenSink counter;
      ChatOutline unused;
      const Status status = write(question, budget, counter, unused);
      if (!is_too_long(status)) THIMBLE_TRY(status);
      if (!status.ok() || counter.count > budget) {
        low = question + 1;
      } else {
        first_turn = question;
        high = middle;
      }
    }
    return {};
  }

  const ChatFormat& format_;
  const ChatRules rules_;
  const Tokenizer& tokenizer_;
  const ChatOptions& options_;
  thimble_thinking thinking_;
  const thimble_message* first_spared_;
  Messages system_;           // the system messages that the chat starts with
  Messages turns_;            // the others
  size_t last_question_ = 0;  // of those
  std::string_view begun_;    // of the reply, by a last message that is the assistant's
};

}  // namespace

std::string_view trimmed(std::string_view text, Trim trim) {
  using schema::Space;
  if (trim.start == Space::WhiteSpace || trim.end == Space::WhiteSpace) {
    const std::string_view inner = trimmed(text);
    if (inner.empty()) return {};
    const auto begin = static_cast<size_t>(inner.data() - text.data());
    text = slice(text, trim.start == Space::WhiteSpace ? begin : 0,
                 trim.end == Space::WhiteSpace ? begin + inner.size() : text.size());
  }
  while (trim.start == Space::LineBreaks && has_prefix(text, "\n")) text.remove_prefix(1);
  while (trim.end == Space::LineBreaks && ends_with_word(text, "\n")) text.remove_suffix(1);
  return text;
}

Status render_chat(const ChatFormat& format, const Tokenizer& tokenizer, Messages messages,
                   const ChatOptions& options, TokenSink& sink, ChatOutline& outline) {
  // Encoding an empty text adds no token. It is done for its error, if the model has no tokenizer.
  THIMBLE_TRY(tokenizer.encode({}, false, sink));
  if (!format.present) {
    return {THIMBLE_UNSUPPORTED, "the model has no chat format, so it takes only raw text"};
  }
  if (messages.empty()) return invalid("a chat needs at least one message");
  outline.has_tools = !options.tools.empty();
  bool has_results = false;
  for (const thimble_message& message : messages) {
    THIMBLE_TRY(check_message(message));
    outline.has_tools |= message.role == THIMBLE_ROLE_CALL;
    has_results |= message.role == THIMBLE_ROLE_TOOL;
  }
  if ((outline.has_tools || has_results) && !ToolFormat(format).present()) {
    return {THIMBLE_UNSUPPORTED, "tools are not supported in this model's chat format"};
  }
  if (options.reply && messages.back().role == THIMBLE_ROLE_CALL) {
    return invalid("the chat ends with a call, which needs a message with its result");
  }
  return ChatRenderer(format, tokenizer, messages, options).render(sink, outline);
}

}  // namespace thimble::core
