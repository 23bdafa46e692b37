// One request at a time. It reuses cached blocks, evaluates the rest of its prompt, and then draws
// and evaluates tokens until something stops it:
//
//   closed -> idle -> reusing -> evaluating -> done
//                        ^-----------' if a block that it holds is refused, or a file changes
//
// session.cpp starts and ends requests, session_step.cpp has their part in each step, and
// session_reply.cpp draws their tokens. session_choices.cpp scores a request's choices, and
// session_resume.cpp saves and resumes a reply.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "runtime/kv/reuse.hpp"
#include "runtime/session/ballot.hpp"
#include "runtime/session/checkpoint_plan.hpp"
#include "runtime/session/drafter.hpp"
#include "runtime/session/engine.hpp"
#include "runtime/session/logprobs.hpp"
#include "runtime/session/loop_watch.hpp"
#include "runtime/session/reply.hpp"

namespace thimble::core {

class Session {
 public:
  static constexpr size_t kPlannedBytes = 7680;

  Session(Engine& engine, const Chain& chain) : engine_(&engine), chain_(chain) {}

  [[nodiscard]] Engine& engine() const { return *engine_; }
  [[nodiscard]] const Chain& chain() const { return chain_; }

  [[nodiscard]] bool is_open() const { return phase_ != Phase::kClosed; }
  void open() { phase_ = Phase::kIdle; }
  void close();
  void wipe();

  // ---- Requests ----

  Status start_tokens(std::span<const Token> tokens, const thimble_request& request);
  Status start_text(std::string_view text, const thimble_request& request);
  Status start_chat(std::span<const thimble_message> messages, const thimble_request& request);
  Status append(std::span<const Token> tokens, const thimble_request& request);

  Status read_call(uint32_t number, std::span<char> buffer, thimble_call& call) const;

  // `size` is set even if `out` is too small.
  Status save_reply(std::span<std::byte> out, size_t& size) const;
  Status resume(std::span<const std::byte> data, const thimble_request& request);

  // As `append`, for a request that generates nothing, but these tokens are not committed when they
  // have been evaluated. The session then takes no other call until `accept`, but for a new start.
  Status propose(std::span<const Token> tokens, const thimble_request& request);
  // Ends that request. The first `count` of the proposed tokens stay, and the rest are taken back.
  Status accept(uint32_t count);

  // Makes sure that none of its blocks has been refused or detached, before a pin or a save.
  Status refresh();
  Status pin();

  // ---- Its part in a step, in the order in which step.cpp asks for it ----

  [[nodiscard]] bool has_request() const { return is_running() || phase_ == Phase::kDone; }
  [[nodiscard]] bool is_running() const { return is_reusing() || phase_ == Phase::kEvaluating; }
  [[nodiscard]] bool is_reusing() const { return phase_ == Phase::kReusing; }

  void begin_step();
  [[nodiscard]] bool is_in_step() const { return turn_.has_begun; }
  // Ends the request with this error.
  void fail(const Status& status);
  void count_refusals(uint32_t count);
  // The request keeps its tokens, and takes what it can of their blocks from the cache once more.
  void start_again();

  // Validates about a MiB, or what the step has room for. A session that has done so does no more
  // in this step.
  void reuse_blocks();
  [[nodiscard]] bool has_reused() const { return turn_.has_reused; }

  // A pass that confirms a draft chooses several tokens, and each step gives one.
  [[nodiscard]] bool has_chosen_token() const { return chosen_.given < chosen_.count; }
  void give_chosen_token();

  [[nodiscard]] bool wants_run() const { return phase_ == Phase::kEvaluating && !has_reused(); }
  [[nodiscard]] bool is_replying() const { return wants_run() && report_.generated_tokens > 0; }

  // Fills in its next run, of at most `most_rows` tokens. `logits` has a row, and one more for each
  // token that it may draft; it keeps those that it needs until the run ends. False if the cache
  // has no room for the run, which is then this step's error.
  bool begin_run(uint32_t most_rows, const Rows& logits, Run& run);
  [[nodiscard]] bool has_run() const { return run_.in_pass != nullptr || run_.is_read; }
  [[nodiscard]] uint32_t drafted() const { return run_.drafted; }
  [[nodiscard]] size_t kept_logits() const { return run_.logits.size(); }
  // Whether anything has happened since an earlier step began the run that it cannot go on from.
  [[nodiscard]] bool is_run_spoilt() const;
  // Once the pass has ended, with this status, takes all that the run needs from the scratch
  // memory. A caller can see nothing of that yet, so any session's step may do it.
  void read_run(const Status& pass);
  [[nodiscard]] bool is_run_read() const { return run_.is_read; }
  // Commits the run and gives the token that it drew, if the step has room for that.
  void end_run();

  Status end_step(thimble_step& step);

 private:
  enum class Phase : uint8_t { kClosed, kIdle, kReusing, kEvaluating, kDone };
  static constexpr uint32_t kNoProposal = 0xFFFFFFFF;

  // What lasts only for one step.
  struct Turn {
    bool has_begun = false;
    bool has_reused = false;
    Status status;
  };

  // What lasts from `begin_run` to `end_run`, which is several steps if they have a limit.
  struct OwnRun {
    const Run* in_pass = nullptr;  // until it is read
    bool is_read = false;
    bool draws = false;
    bool scores = false;      // the run is a part of a choice
    uint32_t asked_rows = 0;  // of logits, for the request's buffer
    uint32_t drafted = 0;     // or, of a choice, the rows of logits after the first
    std::span<float> logits;  // its rows of the pool's
    uint64_t model_trusted_at = 0;

    // These come from reading it.
    Range positions;
    Status status;
    uint32_t chosen = 0;  // tokens
    LogSoftmax softmax;   // of the row that is being read
    Draw draw;
  };

  // The tokens that the last pass chose. Those not yet given lie just past the chain's length.
  struct Chosen {
    std::array<uint64_t, kMaxDraft + 1> hashes{};  // the step's `logits_hash` with each
    std::array<float, kMaxDraft + 1> logprobs{};
    uint32_t count = 0;
    uint32_t given = 0;
  };

  struct Given {
    Reply::Drawn drawn;
    uint64_t logits_hash;
    float logprob;
    uint32_t row;  // of the pass that chose it
  };

  // How a reply joins its prompt. The tokens do not say, so a saved reply has to.
  struct Opening {
    ReplyStart start;
    bool is_turn;      // it is a text of its own, and does not continue the prompt
    bool after_space;  // as in Ballot
  };

  // What the caller has had of a reply. After a resume, it can be ahead of the reply itself.
  struct Delivered {
    uint64_t text_bytes = 0;
    uint32_t tokens = 0;  // before the resume
  };

  Status check(const thimble_request& request) const;
  Status check_without_chat(const thimble_request& request) const;
  Status check(std::span<const Token> tokens) const;
  Status check_length(size_t tokens) const;
  Status check_no_proposal() const;
  TokenSink restart();
  Status begin(const TokenSink& prompt, const thimble_request& request, Opening opening = {});
  void plan_reuse();
  void plan_checkpoints(uint32_t system_end, uint32_t messages_end);
  void forget();

  [[nodiscard]] uint32_t choose_run_end(uint32_t most_rows);
  void drop_run();
  void copy_logits();
  void commit_run(uint32_t end);
  void finish(thimble_stop stop);

  // True if the choices are to be tokenized after a space, which it may take from the prompt.
  bool settle_space(TokenSink& prompt, bool opens_turn) const;
  Status check_choices_fit(const Ballot& ballot, size_t prompt_tokens) const;
  [[nodiscard]] bool scores_next() const;
  bool begin_scoring_run(uint32_t most_rows, const Rows& logits, Run& run);
  void score_rows();
  void end_scoring_run();

  [[nodiscard]] uint32_t draft_room(uint32_t most_tokens) const;
  void add_draft(uint32_t most_tokens, Run& run);
  void choose_tokens();
  [[nodiscard]] std::span<thimble_logprob> top_logprobs_of(uint32_t row);
  // Shows the reply's next token to the watch for loops.
  bool is_stuck_with(Token token);
  // Keeps what was evaluated before `end`, and drops the rest of the draft.
  void end_draft(uint32_t end);
  void report_token(const Given& given);
  void report_parts(const Reply::Drawn& drawn, std::string_view text);
  void report_calls();
  std::string_view deliver(const Reply::Drawn& drawn);

  Engine* engine_;
  Chain chain_;
  Phase phase_ = Phase::kClosed;
  thimble_request request_{};
  thimble_step report_{};
  Reuse reuse_;
  CheckpointPlan checkpoints_;
  // The furthest that the session has got. It can be ahead of the chain, which starts again if one
  // of its blocks is refused; no row of logits is then handed out twice.
  uint32_t evaluated_ = 0;
  bool has_evaluated_ = false;  // in this request
  uint32_t proposal_start_ = kNoProposal;
  Turn turn_;
  OwnRun run_;
  Reply reply_;
  Opening opening_{};
  uint64_t request_hash_ = 0;
  uint64_t text_bytes_ = 0;  // that the reply has made
  Delivered delivered_;
  Ballot ballot_;
  LoopWatch loop_watch_;
  Drafter drafter_;
  bool may_draft_ = true;  // in this request
  Chosen chosen_;
  // The chosen tokens share these, so the more that each wants, the shorter a draft is.
  std::array<thimble_logprob, THIMBLE_MAX_TOP_LOGPROBS> top_logprobs_{};
  std::optional<Given> held_back_;  // the reply's last token, until all before it are evaluated
};

}  // namespace thimble::core
