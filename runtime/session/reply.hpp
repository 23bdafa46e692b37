// Turns rows of logits into a request's reply: masks what its grammar or tools forbid, draws a
// token, and decides whether the reply ends there.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "runtime/reply/reply_reader.hpp"
#include "runtime/session/sampler.hpp"
#include "runtime/text/reply_stream.hpp"

namespace thimble::core {

// Whether a reply that stopped for this reason had more to say.
inline bool is_limit(thimble_stop stop) {
  return stop == THIMBLE_STOP_LENGTH || stop == THIMBLE_STOP_CONTEXT;
}

class Reply {
 public:
  struct Drawn {
    Token token = 0;
    std::string_view text, thought, answer, arguments;  // valid until the next token is taken
    thimble_stop stop = THIMBLE_STOP_NONE;
  };

  // All that the choice of a token depends on, besides the text and the logits. With a copy of it,
  // tokens can be chosen ahead of the reply.
  struct Cursor {
    Random random;
    std::optional<ReplyReader> reader;  // if the reply has a grammar or tools
    uint32_t tokens = 0;                // of the reply
  };

  // Checks all that a request says about its reply.
  static Status check(const Model& model, const thimble_request& request);

  void start(const Model& model, const thimble_request& request, const ReplyStart& begun);
  // Says, after `start`, that the reply is a text of its own and does not continue the prompt.
  void open_turn(const Vocabulary& vocabulary);

  [[nodiscard]] const ReplyRules& rules() const { return rules_; }
  [[nodiscard]] const Cursor& cursor() const { return cursor_; }

  // The token that follows `history`, or kNoToken if the grammar allows none. It moves the cursor
  // past that token, and overwrites the logits. If the pace pauses, it gives kNoToken too, and is
  // called again with the same `draw` and with the cursor as it was at first.
  Token choose(const Model& model, const Sampler& sampler, std::span<float> logits,
               std::span<const Token> history, Cursor& cursor, Pace& pace, Draw& draw) const;

  // The model's own logit of the token that `choose` has just returned, given the same arguments.
  [[nodiscard]] float own_logit(Token token, std::span<const float> logits,
                                std::span<const Token> history, const Cursor& cursor) const;

  // Adds a chosen token to the reply. `limit` is why the reply has to end with it, if it has to.
  // A choice's token comes with the `text` that it stands for.
  Drawn take(const Model& model, Token token, thimble_stop limit,
             std::optional<std::string_view> text = {});

 private:
  // Whether a reply that stops so gives out what it has held back.
  [[nodiscard]] bool gives_all(thimble_stop stop) const;
  // Has the reader take the drawn token, and returns its text, which lies in `text`.
  std::string_view read(ReplyReader& reader, const Model& model, bool is_end_token,
                        std::span<char> text, Drawn& drawn);
  [[nodiscard]] std::span<const Token> window_of(std::span<const Token> history) const;

  Sampling sampling_;
  Offsets offsets_;
  uint32_t repetition_window_ = 0;
  bool ignores_end_ = false;
  bool will_resume_ = false;
  bool drops_space_ = false;  // at the start of the next token that prints anything
  ReplyRules rules_;
  Cursor cursor_;
  std::array<char, kMaxTokenBytes> arguments_{};
  ReplyStream stream_;
};

}  // namespace thimble::core
