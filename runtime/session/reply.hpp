// Turns rows of logits into a request's reply: masks what its grammar forbids, draws a token, and
// decides whether the reply ends there.
#pragma once

#include <span>
#include <string_view>

#include "runtime/constraint/matcher.hpp"
#include "runtime/session/sampler.hpp"
#include "runtime/text/reply_stream.hpp"

namespace thimble::core {

class Reply {
 public:
  struct Drawn {
    Token token = 0;
    std::string_view text;  // valid until the next draw
    thimble_stop stop = THIMBLE_STOP_NONE;
  };

  // Checks all that a request says about its reply.
  static Status check(const Model& model, const thimble_request& request);

  void start(const thimble_request& request, Thought thought);

  // `history` is the session's tokens. `limit` is why the reply has to end with this token, if it
  // has to. The logits are overwritten.
  Status draw(const Model& model, const Sampler& sampler, std::span<float> logits,
              std::span<const Token> history, thimble_stop limit, Drawn& drawn);

 private:
  Sampling sampling_;
  uint32_t repetition_window_ = 0;
  bool ignores_end_ = false;
  bool has_grammar_ = false;
  Random random_;
  Matcher matcher_;
  ReplyStream stream_;
};

}  // namespace thimble::core
