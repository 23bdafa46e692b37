#include "runtime/session/reply.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace thimble::core {
namespace {

Sampling sampling_of(const thimble_request& r) {
  return {r.temperature, r.top_k, r.top_p, r.min_p, r.repetition_penalty};
}

Status check_grammar(const Model& model, const thimble_request& request) {
  if (request.grammar == nullptr) {
    return request.grammar_words == 0 ? Status{} : invalid("the grammar is null");
  }
  if (request.ignore_end) return invalid("a reply with a grammar cannot ignore the end token");
  if (!model.vocabulary.present()) {
    return {THIMBLE_UNSUPPORTED, "the model has no tokenizer, so it cannot follow a grammar"};
  }
  return GrammarTable::check({request.grammar, request.grammar_words});
}

Status check_offsets(const Model& model, const thimble_request& request) {
  const auto within = [](float value, float most) { return std::fabs(value) <= most; };
  if (!within(request.presence_penalty, 2) || !within(request.frequency_penalty, 2)) {
    return invalid("the presence and frequency penalties must be -2 to 2");
  }
  const uint32_t vocabulary = model.shape.vocabulary;
  if (request.logit_bias_count > (request.logit_bias == nullptr ? 0 : vocabulary)) {
    return invalid("logit_bias is null, or has more entries than the vocabulary");
  }
  for (size_t i = 0; i < request.logit_bias_count; ++i) {
    const thimble_bias& entry = request.logit_bias[i];
    if (entry.token >= vocabulary) {
      return {THIMBLE_INVALID_ARGUMENT, "a token of logit_bias is outside the vocabulary",
              entry.token + uint64_t{1}, vocabulary};
    }
    if (!within(entry.bias, 100)) return invalid("a bias must be -100 to 100");
  }
  return {};
}

}  // namespace

Status Reply::check(const Model& model, const thimble_request& request) {
  if (request.stop == nullptr && request.stop_count > 0) {
    return invalid("the stop strings are null");
  }
  if (request.top_logprobs > THIMBLE_MAX_TOP_LOGPROBS) {
    return {THIMBLE_INVALID_ARGUMENT, "top_logprobs is more than Thimble supports",
            request.top_logprobs, THIMBLE_MAX_TOP_LOGPROBS};
  }
  THIMBLE_TRY(check_offsets(model, request));
  THIMBLE_TRY(check_grammar(model, request));
  THIMBLE_TRY(ReplyStream::check({request.stop, request.stop_count}));
  return Sampler::check(sampling_of(request));
}

void Reply::start(const thimble_request& request, Thought thought, ThoughtMarkers markers) {
  sampling_ = sampling_of(request);
  offsets_ = {{request.logit_bias, static_cast<size_t>(request.logit_bias_count)},
              flush_tiny(request.presence_penalty),
              flush_tiny(request.frequency_penalty)};
  repetition_window_ = request.repetition_window;
  will_resume_ = request.will_resume != 0;
  ignores_end_ = request.ignore_end;
  drops_space_ = false;
  cursor_ = {Random(request.seed)};
  if (request.grammar != nullptr) {
    cursor_.grammar = Matcher(GrammarTable({request.grammar, request.grammar_words}));
  }
  // A stop string would leave a value that does not match its grammar, or half a choice.
  const bool is_constrained = cursor_.grammar || request.choices != nullptr;
  stream_.start({request.stop, is_constrained ? 0 : request.stop_count}, thought, markers);
}

// A space that a grammar has asked for is no dummy.
void Reply::open_turn(const Vocabulary& vocabulary) {
  drops_space_ = vocabulary.dummy_space != DummySpace::kNone && !cursor_.grammar;
}

std::span<const Token> Reply::window_of(std::span<const Token> history) const {
  const bool is_cut = repetition_window_ > 0 && repetition_window_ < history.size();
  return is_cut ? history.last(repetition_window_) : history;
}

Token Reply::choose(const Model& model, const Sampler& sampler, std::span<float> logits,
                    std::span<const Token> history, Cursor& cursor) const {
  std::optional<Matcher>& grammar = cursor.grammar;
  if (grammar && !grammar->mask(model.vocabulary, model.end_tokens, logits)) return kNoToken;
  sampler.add(offsets_, logits, history.last(cursor.tokens++));
  const Token token = sampler.sample(sampling_, logits, window_of(history), cursor.random);
  if (grammar) std::ignore = grammar->advance(model.vocabulary.printed(token));
  return token;
}

float Reply::own_logit(Token token, std::span<const float> logits, std::span<const Token> history,
                       const Cursor& cursor) const {
  return Sampler::original(sampling_, offsets_, token, logits[token], window_of(history),
                           history.last(cursor.tokens - 1));
}

Reply::Drawn Reply::take(const Model& model, Token token, thimble_stop limit,
                         std::optional<std::string_view> text) {
  ++cursor_.tokens;
  cursor_.random.next();  // the one number that a sample takes, if it takes any
  std::optional<Matcher>& grammar = cursor_.grammar;
  const bool is_end_token =
      !text && !ignores_end_ && std::ranges::count(model.end_tokens, token) > 0;
  std::string_view bytes = is_end_token ? std::string_view() : model.vocabulary.printed(token);
  if (text) bytes = *text;
  const bool ends_grammar = grammar && grammar->advance(bytes) && grammar->is_finished();
  const thimble_stop stop = is_end_token || ends_grammar ? thimble_stop{THIMBLE_STOP_END} : limit;

  const bool is_last = stop != THIMBLE_STOP_NONE && !(will_resume_ && is_limit(stop));
  const bool is_control = bytes.empty() && stop != THIMBLE_STOP_END;
  if (!bytes.empty() && std::exchange(drops_space_, false) && bytes[0] == ' ') {
    bytes.remove_prefix(1);
  }
  const ReplyStream::Piece piece =
      is_control ? stream_.push_control(model.vocabulary.spelling(token), is_last)
                 : stream_.push(bytes, is_last);
  return {token, piece.text, piece.stopped ? thimble_stop{THIMBLE_STOP_STRING} : stop};
}

}  // namespace thimble::core
