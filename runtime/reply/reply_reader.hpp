// Follows a reply that has a grammar or tools. It says which tokens may come next, and takes the
// calls and their markup out of the text.
//
//   thought ─▶ answer ─▶ calls
//
// Each of the three is optional. A grammar holds only the answer, and then the reply is an answer
// or calls. Text that may yet turn out to be markup is held back.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "runtime/model/model.hpp"
#include "runtime/reply/call_reader.hpp"

namespace thimble::core {

// How a prompt leaves the reply that follows it.
struct ReplyStart {
  Thought thought = Thought::kNone;
  bool has_tools = false;  // the chat declares some, or has calls
  bool follows_result = false;
  bool continues_text = false;  // of a last message that is the assistant's
};

struct ReplyRules {
  ReplyRules() = default;
  ReplyRules(const Model& model, const thimble_request& request, const ReplyStart& begun);

  // Checks a request's tables, and what it asks of its tools.
  static Status check(const Model& model, const thimble_request& request);

  // Whether the reply needs a reader at all.
  [[nodiscard]] bool has_any() const { return answer.has_value() || start.has_tools; }

  ReplyStart start;
  ThoughtMarkers thought_markers;
  std::optional<GrammarTable> answer;
  CallRules calls;
  bool may_call = false;
};

class ReplyReader {
 public:
  // Where a token's text and arguments go. Each has room for kMaxTokenBytes, or is null.
  struct Buffers {
    char* text;
    char* arguments;
  };

  // `rules` outlive it.
  explicit ReplyReader(const ReplyRules& rules);

  // Starts the output of a token that is not read, since it ends the reply.
  void begin_token(Buffers buffers);
  // False if the token may not come next, and the reader is then of no more use.
  [[nodiscard]] bool read(const Vocabulary& vocabulary, Token token, Buffers buffers = {});
  // Adds what is held back to the last token's text, at the reply's end. If a limit has cut the
  // reply short, what may have become markup is dropped.
  void release(bool is_cut_short);
  [[nodiscard]] size_t text_size() const { return text_.size; }
  [[nodiscard]] const CallReader& calls() const { return calls_; }

  // That of the answer or of the call that is being read, if it has one.
  [[nodiscard]] const Matcher* grammar() const;

  // Lowers the logit of each token that cannot come next to minus infinity. False if none can.
  // Tokens before `first` are left out.
  [[nodiscard]] bool mask(const Model& model, std::span<float> logits, Token first = 0) const;
  [[nodiscard]] bool is_finished() const;
  // The start of what has to come next, if that is known. It lies in `room` or in the model.
  [[nodiscard]] std::string_view forced(std::span<char> room) const;

 private:
  enum class Phase : uint8_t { kThought, kAfterThought, kAnswer, kCalls, kEnded };
  // What the held text is.
  enum class Opening : uint8_t { kText, kUnclear, kThought, kCall, kBareCall, kOtherCall, kMarkup };

  [[nodiscard]] std::string_view text(ToolText which) const {
    return rules_->calls.format.text(which);
  }
  [[nodiscard]] std::string_view held() const { return {held_.data(), held_size_}; }
  [[nodiscard]] bool is_free() const { return !grammar_ && !rules_->calls.must_call; }
  // Nothing but the answer's grammar has a say any more.
  [[nodiscard]] bool is_in_grammar() const;
  [[nodiscard]] bool may_end() const;
  [[nodiscard]] Lookahead lookahead() const;

  bool read_symbol(Symbol symbol);
  bool read_thought(Symbol symbol);
  bool read_answer(Symbol symbol);
  [[nodiscard]] Opening opening_of(std::string_view candidate) const;
  [[nodiscard]] Opening bare_opening_of(std::string_view candidate) const;
  bool begin_calls(std::string_view text, Opening opening);
  bool read_call(Symbol symbol);
  [[nodiscard]] bool starts_as_a_call(Symbol first) const;
  bool give_held(size_t size);

  const ReplyRules* rules_;
  Phase phase_;
  bool may_think_;
  bool may_call_;
  bool has_text_;      // the answer has begun
  uint8_t count_ = 0;  // of the bytes of a thought's end so far, or of the line breaks after it
  uint8_t held_size_ = 0;
  std::array<char, 112> held_{};  // white space, and then the start of an opening
  TokenOutput text_;
  std::optional<Matcher> grammar_;
  CallReader calls_;
};

}  // namespace thimble::core
