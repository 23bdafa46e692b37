#include "runtime/session/reply.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "runtime/forward/work.hpp"

namespace thimble::core {
namespace {

Sampling sampling_of(const thimble_request& r) {
  return {r.temperature, r.top_k, r.top_p, r.min_p, r.repetition_penalty};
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
  THIMBLE_TRY(ReplyRules::check(model, request));
  THIMBLE_TRY(ReplyStream::check({request.stop, request.stop_count}));
  return Sampler::check(sampling_of(request));
}

void Reply::start(const Model& model, const thimble_request& request, const ReplyStart& begun) {
  sampling_ = sampling_of(request);
  offsets_ = {{request.logit_bias, static_cast<size_t>(request.logit_bias_count)},
              flush_tiny(request.presence_penalty),
              flush_tiny(request.frequency_penalty)};
  repetition_window_ = request.repetition_window;
  will_resume_ = request.will_resume != 0;
  ignores_end_ = request.ignore_end;
  drops_space_ = false;
  rules_ = ReplyRules(model, request, begun);
  cursor_.random = Random(request.seed);
  cursor_.tokens = 0;
  cursor_.reader.reset();
  if (rules_.has_any()) cursor_.reader.emplace(rules_);
  // A stop string would leave a value that does not match its grammar, or half a choice.
  const bool is_constrained = rules_.answer || request.choices != nullptr;
  stream_.start({request.stop, is_constrained ? 0 : request.stop_count}, begun.thought,
                rules_.thought_markers);
}

// A space that a grammar has asked for is no dummy.
void Reply::open_turn(const Vocabulary& vocabulary) {
  drops_space_ = vocabulary.dummy_space != DummySpace::kNone && !rules_.answer;
}

std::span<const Token> Reply::window_of(std::span<const Token> history) const {
  const bool is_cut = repetition_window_ > 0 && repetition_window_ < history.size();
  return is_cut ? history.last(repetition_window_) : history;
}

Token Reply::choose(const Model& model, const Sampler& sampler, std::span<float> logits,
                    std::span<const Token> history, Cursor& cursor, Pace& pace, Draw& draw) const {
  std::optional<ReplyReader>& reader = cursor.reader;
  if (reader) {
    const Range due = pace.take(model.shape.vocabulary, work::kMask);
    if (due.size() > 0 && reader->mask(model, logits.first(due.end), due.begin)) {
      draw.is_any_allowed = true;
    }
    if (!draw.is_any_allowed) return kNoToken;
  }
  const std::span<const Token> reply = history.last(cursor.tokens++);
  if (pace.takes(work::kLogit * logits.size())) sampler.add(offsets_, logits, reply);
  const Token token =
      sampler.sample(sampling_, logits, window_of(history), cursor.random, pace, draw);
  if (pace.is_paused()) return kNoToken;
  if (reader && std::ranges::count(model.end_tokens, token) == 0) {
    std::ignore = reader->read(model.vocabulary, token);
  }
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
  const bool is_end_token =
      !text && !ignores_end_ && std::ranges::count(model.end_tokens, token) > 0;
  std::string_view bytes = is_end_token ? std::string_view() : model.vocabulary.printed(token);
  if (text) bytes = *text;
  Drawn drawn{.token = token, .stop = is_end_token ? thimble_stop{THIMBLE_STOP_END} : limit};
  const bool is_control = bytes.empty() && !is_end_token && !text;

  std::array<char, kMaxTokenBytes> without_markup;
  if (cursor_.reader) bytes = read(*cursor_.reader, model, is_end_token, without_markup, drawn);
  if (!bytes.empty() && std::exchange(drops_space_, false) && bytes[0] == ' ') {
    bytes.remove_prefix(1);
  }
  // No text follows a call.
  const bool has_calls = cursor_.reader && cursor_.reader->calls().begun_count() > 0;
  const bool is_last = has_calls || gives_all(drawn.stop);
  const ReplyStream::Piece piece =
      is_control && bytes.empty() && !has_calls
          ? stream_.push_control(model.vocabulary.spelling(token), is_last)
          : stream_.push(bytes, is_last);
  drawn.text = piece.text;
  drawn.thought = piece.thought;
  drawn.answer = piece.answer;
  if (has_calls && drawn.stop == THIMBLE_STOP_END) drawn.stop = THIMBLE_STOP_CALLS;
  if (piece.stopped) drawn.stop = THIMBLE_STOP_STRING;
  return drawn;
}

bool Reply::gives_all(thimble_stop stop) const {
  return stop != THIMBLE_STOP_NONE && !(will_resume_ && is_limit(stop));
}

std::string_view Reply::read(ReplyReader& reader, const Model& model, bool is_end_token,
                             std::span<char> text, Drawn& drawn) {
  const ReplyReader::Buffers buffers{text.data(), arguments_.data()};
  reader.begin_token(buffers);
  // Only a saved reply that was made up can have a token that is refused.
  if (!is_end_token && !reader.read(model.vocabulary, drawn.token, buffers)) {
    drawn.stop = THIMBLE_STOP_END;
    return {};
  }
  if (reader.is_finished()) drawn.stop = THIMBLE_STOP_END;
  if (gives_all(drawn.stop)) reader.release(drawn.stop != THIMBLE_STOP_END);
  drawn.arguments = {arguments_.data(), reader.calls().arguments_size()};
  return {text.data(), reader.text_size()};
}

}  // namespace thimble::core
