// One request at a time, advanced in bounded steps: reuse cached blocks, evaluate the rest of the
// prompt, then draw and evaluate tokens until something stops it.
#pragma once

#include <span>
#include <string_view>

#include "runtime/constraint/matcher.hpp"
#include "runtime/kv/sequence.hpp"
#include "runtime/session/engine.hpp"
#include "runtime/text/reply_stream.hpp"

namespace thimble::core {

class Session {
 public:
  static constexpr size_t kPlannedBytes = 3968;

  Session(Engine& engine, uint32_t context, uint32_t checkpoints, Layout& layout)
      : engine_(&engine), sequence_(engine.cache, context, checkpoints, layout) {}

  [[nodiscard]] bool is_open() const { return phase_ != Phase::kClosed; }
  [[nodiscard]] const Engine& engine() const { return *engine_; }
  void open() { phase_ = Phase::kIdle; }
  void close();

  Status start_tokens(std::span<const Token> tokens, const thimble_request& request);
  Status start_text(std::string_view text, const thimble_request& request);
  Status start_chat(std::span<const thimble_message> messages, const thimble_request& request);
  Status append(std::span<const Token> tokens, const thimble_request& request);

  Status step(thimble_step& step);

  [[nodiscard]] std::span<const Token> tokens() const { return sequence_.tokens(); }
  [[nodiscard]] const Sequence& sequence() const { return sequence_; }
  // Makes sure that none of its blocks has been refused or detached.
  Status refresh();
  Status pin();
  void wipe();

 private:
  enum class Phase : uint8_t { kClosed, kIdle, kReusing, kEvaluating, kDone };

  Status check(const thimble_request& request) const;
  Status check(std::span<const Token> tokens) const;
  Status check_length(size_t tokens) const;
  Status check_grammar(const thimble_request& request) const;
  TokenSink restart();
  void forget();
  Status begin(const TokenSink& prompt, const thimble_request& request,
               Thought thought = Thought::kNone);
  void plan_checkpoints(uint32_t shared_end, uint32_t messages_end);
  void start_again();
  Status advance(thimble_step& step);
  Status work(thimble_step& made);
  void count_refusals(uint32_t count);
  void reuse_blocks();
  Status evaluate_batch(thimble_step& step);
  Status draw(std::span<float> logits, thimble_step& step);
  void finish(thimble_stop stop);

  Engine* engine_;
  Sequence sequence_;
  Phase phase_ = Phase::kClosed;
  thimble_request request_{};
  thimble_step totals_{};
  uint32_t reuse_limit_ = 0;  // positions from here on have to be evaluated
  // The furthest that this request has got. It can be ahead of the sequence, which starts again if
  // one of its blocks is refused; no row of logits is then handed out twice.
  uint32_t evaluated_ = 0;
  // Where the state is to be cached: what other prompts may share, what the next turn will, and
  // where this prompt left the cached ones.
  std::array<uint32_t, 3> checkpoints_{};
  bool has_evaluated_ = false;
  Random random_;
  ReplyStream reply_;
  Matcher matcher_;  // if the request has a grammar
};

}  // namespace thimble::core
