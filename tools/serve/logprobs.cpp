#include "tools/serve/logprobs.hpp"

#include <algorithm>

#include "runtime/base/utf8.hpp"
#include "tools/util/characters.hpp"
#include "tools/util/failure.hpp"
#include "tools/util/format.hpp"

namespace thimble::tools {
namespace {

// OpenAI's figure for a token that cannot come, as JSON has no infinity.
constexpr float kLeastLogprob = -9999;

ScoredToken scored(const Model& model, Token token, float logprob) {
  return {token_bytes(model, token), std::max(logprob, kLeastLogprob)};
}

bool ends_reply(const Model& model, const Step& step) {
  if (step.stop != THIMBLE_STOP_END && step.stop != THIMBLE_STOP_CALLS) return false;
  ModelInfo info;
  check(model.describe(info));
  return std::ranges::count(std::span(info.end_tokens, info.end_token_count), step.token) > 0;
}

// JSON cannot hold a part of a character, so such a token is spelled as "bytes:\xe2\x80".
std::string spelling_of(const ScoredToken& token) {
  if (core::check_utf8(token.bytes).ok()) return token.bytes;
  std::string spelling = "bytes:";
  for (const char byte : token.bytes) spelling += "\\x" + hex(static_cast<uint8_t>(byte), 2);
  return spelling;
}

json::object logprob_entry(const ScoredToken& token) {
  json::array bytes;
  for (const char byte : token.bytes) bytes.emplace_back(static_cast<uint8_t>(byte));
  return {{"token", spelling_of(token)}, {"logprob", token.logprob}, {"bytes", std::move(bytes)}};
}

}  // namespace

std::string token_bytes(const Model& model, Token token) {
  const char* bytes = nullptr;
  size_t size = 0;
  if (thimble_token_bytes(model.get(), token, &bytes, &size, nullptr) != THIMBLE_OK) return {};
  return {bytes, size};
}

std::vector<ScoredToken> AnswerTokens::add(const Model& model, const Step& step) {
  if (step.has_token && !ends_reply(model, step)) {
    ScoredToken& token = held_.emplace_back(scored(model, step.token, step.logprob));
    for (const Logprob& other : top_logprobs_of(step)) {
      token.likeliest.push_back(scored(model, other.token, other.logprob));
    }
  }
  std::vector<ScoredToken> given;
  if (step.answer_size > 0) {
    if (!std::exchange(is_in_answer_, true)) drop_tokens_before(answer_of(step));
    given.swap(held_);
  }
  if (step.arguments_size > 0 || (step.thought_size > 0 && step.answer_size == 0)) {
    held_.clear();
    is_in_answer_ = false;
  }
  return given;
}

// Those are the markers that end a thought or a call, and the line breaks beside them.
void AnswerTokens::drop_tokens_before(std::string_view answer) {
  std::string bytes;
  for (const ScoredToken& token : held_) bytes += token.bytes;
  size_t before = bytes.rfind(answer);
  if (before == std::string::npos) return;
  auto first = held_.begin();
  for (; first->bytes.size() <= before; ++first) before -= first->bytes.size();
  held_.erase(held_.begin(), first);
}

json::array logprob_list(std::span<const ScoredToken> tokens) {
  json::array list;
  for (const ScoredToken& token : tokens) {
    json::object entry = logprob_entry(token);
    json::array& likeliest = entry["top_logprobs"].emplace_array();
    for (const ScoredToken& other : token.likeliest) likeliest.emplace_back(logprob_entry(other));
    list.emplace_back(std::move(entry));
  }
  return list;
}

json::object logprob_columns(std::span<const ScoredToken> tokens, size_t& offset) {
  json::array spellings;
  json::array logprobs;
  json::array tops;
  json::array offsets;
  for (const ScoredToken& token : tokens) {
    spellings.emplace_back(spelling_of(token));
    logprobs.emplace_back(token.logprob);
    // In this shape the token that was drawn is always among them.
    json::object top;
    for (const ScoredToken& other : token.likeliest) top.emplace(spelling_of(other), other.logprob);
    top.emplace(spelling_of(token), token.logprob);
    tops.emplace_back(std::move(top));
    offsets.emplace_back(offset);
    offset += count_characters(token.bytes);
  }
  return {{"tokens", std::move(spellings)},
          {"token_logprobs", std::move(logprobs)},
          {"top_logprobs", std::move(tops)},
          {"text_offset", std::move(offsets)}};
}

}  // namespace thimble::tools
