// One request, and the reply to it.
#pragma once

#include <optional>
#include <vector>

#include "tools/python/native/model.hpp"

namespace thimble::python {

struct ToolSpec {
  std::string name, description, parameters;
  std::shared_ptr<Grammar> grammar;
};

// A thimble_request that owns what it points to. What is not set is the model's default.
struct RequestSpec {
  std::vector<std::pair<thimble_role, std::string>> messages;
  bool raw = false;                  // the one message is a text to go on from
  std::optional<std::string> saved;  // a reply to resume

  std::optional<uint32_t> max_tokens, top_k;
  std::optional<float> temperature, top_p, min_p, repetition_penalty;
  float presence_penalty = 0, frequency_penalty = 0;
  std::vector<std::pair<Token, float>> logit_bias;
  uint64_t seed = 0;
  std::vector<std::string> stop;
  std::optional<bool> thinking;
  bool drop_old_turns = false, allow_loops = false, will_resume = false;
  bool logprobs = false;
  uint32_t top_logprobs = 0;

  std::shared_ptr<Grammar> grammar;
  std::vector<std::string> choices;
  std::vector<ToolSpec> tools;
  bool may_call = true, must_call = false;
};

struct ScoredToken {
  Token token = 0;
  std::string bytes;
  float logprob = 0;
};

// What a step made.
struct Made {
  thimble_stop stop = THIMBLE_STOP_NONE;
  std::string answer, thought;
  std::vector<ScoredToken> scored;  // with logprobs: the token, and then the likeliest ones
  double logprob = 0;               // of the reply so far
  uint32_t prompt_tokens = 0, reused_tokens = 0, generated_tokens = 0;
  uint32_t dropped_messages = 0, skipped_bytes = 0;

  // Only the last step has these.
  std::vector<std::string> calls;  // as THIMBLE_ROLE_CALL takes them
  std::vector<float> choice_probabilities;
  uint32_t choice = 0;
};

// The model's lock guards it.
class Reply {
 public:
  Reply(std::shared_ptr<LanguageModel> model, RequestSpec spec);
  Reply(const Reply&) = delete;
  Reply& operator=(const Reply&) = delete;
  ~Reply() { close(); }

  Made step();
  // It also works after the last step.
  std::string save();
  void close() noexcept { model_->release(seat_); }

 private:
  Request make_request();
  void start(const Request& request) const;
  [[nodiscard]] ScoredToken scored(Token token, float logprob) const;
  [[nodiscard]] std::vector<std::string> whole_calls(uint32_t count) const;
  Status save_into(std::string& saved) const;

  std::shared_ptr<LanguageModel> model_;
  LanguageModel::Seat* seat_ = nullptr;  // null once the reply has ended
  RequestSpec spec_;
  std::optional<std::string> saved_at_end_;

  // The session reads and writes these in place.
  std::vector<const char*> stop_, choices_;
  std::vector<float> choice_probabilities_;
  std::vector<thimble_bias> bias_;
  std::vector<thimble_tool> tools_;
};

}  // namespace thimble::python
