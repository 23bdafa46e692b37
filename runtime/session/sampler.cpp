#include "runtime/session/sampler.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "runtime/forward/work.hpp"

namespace thimble::core {
namespace {

// Few runs beat the best so far, and the others are ruled out without a branch for each logit.
Token first_largest(std::span<const float> logits) {
  constexpr size_t kRun = 256;
  size_t best = 0;
  for (size_t first = 0; first < logits.size(); first += kRun) {
    const auto run = logits.subspan(first, std::min(kRun, logits.size() - first));
    const float top = logits[best];
    uint32_t larger = 0;
    for (const float logit : run) larger += logit > top ? 1 : 0;
    if (larger > 0) best = first + static_cast<size_t>(std::ranges::max_element(run) - run.begin());
  }
  return static_cast<Token>(best);
}

// Puts the best `count` tokens first, in order, and spoils the others. It is std::partial_sort, cut
// into pieces for the pace: a heap holds the best so far, with the worst of them on top.
template <typename RanksFirst>
void sort_best(std::span<Token> tokens, uint32_t count, RanksFirst ranks_first, Pace& pace) {
  Token* const heap = tokens.data();
  if (pace.takes(work::kLogit * count)) std::make_heap(heap, heap + count, ranks_first);

  const std::span<const Token> others = tokens.subspan(count);
  const Range tried = pace.take(static_cast<uint32_t>(others.size()), work::kRank);
  for (const Token token : others.subspan(tried.begin, tried.size())) {
    if (!ranks_first(token, heap[0])) continue;
    std::pop_heap(heap, heap + count, ranks_first);
    heap[count - 1] = token;
    std::push_heap(heap, heap + count, ranks_first);
  }

  const Range placed = pace.take(count, work::kRank);
  for (uint32_t done = placed.begin; done < placed.end; ++done) {
    std::pop_heap(heap, heap + count - done, ranks_first);
  }
}

bool penalises_repeats(const Sampling& settings) {
  return settings.repetition_penalty >= kTiny && settings.repetition_penalty != 1;
}

}  // namespace

Status Sampler::check(const Sampling& settings) {
  const auto within = [](float value, float high) { return value >= 0 && value <= high; };
  if (!within(settings.temperature, 1e4F)) return invalid("the temperature must be 0 to 10,000");
  if (!within(settings.top_p, 1) || !within(settings.min_p, 1)) {
    return invalid("top-p and min-p must be 0 to 1");
  }
  if (!within(settings.repetition_penalty, 1e4F)) {
    return invalid("the repetition penalty must be 0 to 10,000");
  }
  return {};
}

void Sampler::penalise(float penalty, std::span<float> logits,
                       std::span<const Token> history) const {
  constexpr float kLargest = std::numeric_limits<float>::max();
  for (const Token token : history) order_[token] = 1;
  for (const Token token : history) {
    if (order_[token] == 0) continue;
    order_[token] = 0;
    const float logit = logits[token];
    logits[token] = std::clamp(logit > 0 ? logit / penalty : logit * penalty, -kLargest, kLargest);
  }
}

void Sampler::add(const Offsets& offsets, std::span<float> logits,
                  std::span<const Token> reply) const {
  for (const thimble_bias& entry : offsets.bias) logits[entry.token] += flush_tiny(entry.bias);
  if (offsets.presence_penalty == 0 && offsets.frequency_penalty == 0) return;
  for (const Token token : reply) order_[token] = 0;
  for (const Token token : reply) ++order_[token];
  for (const Token token : reply) logits[token] -= offsets.penalty(std::exchange(order_[token], 0));
}

float Sampler::original(const Sampling& settings, const Offsets& offsets, Token token, float logit,
                        std::span<const Token> history, std::span<const Token> reply) {
  if (penalises_repeats(settings) && std::ranges::find(history, token) != history.end()) {
    logit = logit > 0 ? logit * settings.repetition_penalty : logit / settings.repetition_penalty;
  }
  size_t count = 0;
  for (const Token earlier : reply) count += earlier == token ? 1 : 0;
  logit += offsets.penalty(count);
  for (const thimble_bias& entry : offsets.bias) {
    if (entry.token == token) logit -= flush_tiny(entry.bias);
  }
  return logit;
}

Token Sampler::sample(const Sampling& settings, std::span<float> logits,
                      std::span<const Token> history, Random& random, Pace& pace,
                      Draw& draw) const {
  const auto walks = [&] { return pace.takes(work::kLogit * logits.size()); };
  if (walks()) {
    if (penalises_repeats(settings)) penalise(settings.repetition_penalty, logits, history);
    draw.best = first_largest(logits);
  }
  if (settings.temperature < kTiny) return draw.best;

  const float top = logits[draw.best];
  const float to_bits = kLog2E / settings.temperature;
  const auto weight = [&](Token token) {
    return static_cast<double>(exp2((logits[token] - top) * to_bits));
  };
  const auto ranks_first = [&](Token a, Token b) {
    return logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
  };
  const auto total_of = [&](std::span<const Token> tokens) {
    double total = 0;
    for (const Token token : tokens) total += weight(token);
    return total;
  };

  if (walks()) {
    uint32_t count = 0;
    for (Token token = 0; token < logits.size(); ++token) {
      if ((logits[token] - top) * to_bits > -kExp2Limit) order_[count++] = token;
    }
    draw.listed = count;
    draw.candidates = settings.top_k > 0 ? std::min(settings.top_k, count) : count;
    draw.dropped = 0;
  }
  if (settings.top_k > 0 && settings.top_k < draw.listed) {
    sort_best(order_.first(draw.listed), settings.top_k, ranks_first, pace);
  }
  const auto kept = [&] { return order_.first(draw.candidates).subspan(draw.dropped); };
  if (settings.top_p > 0 && settings.top_p < 1) {
    // Only as much is sorted as is needed: the heap gives up its best to the end of the list.
    const auto ranks_last = [&](Token a, Token b) { return ranks_first(b, a); };
    Token* const heap = order_.data();
    if (walks()) draw.wanted = total_of(kept()) * static_cast<double>(settings.top_p);
    if (walks()) {
      draw.dropped = draw.candidates;
      std::make_heap(heap, heap + draw.dropped, ranks_last);
    }
    pace.repeat(work::kRank, [&] {
      std::pop_heap(heap, heap + draw.dropped--, ranks_last);
      draw.wanted -= weight(heap[draw.dropped]);
      return draw.wanted > 0 && draw.dropped > 0;
    });
  }
  if (walks()) {
    const auto is_unlikely = [&](Token token) {
      return weight(token) < static_cast<double>(settings.min_p);
    };
    const std::span<Token> tokens = kept();
    const auto end = std::remove_if(tokens.begin(), tokens.end(), is_unlikely);
    draw.candidates -= static_cast<uint32_t>(tokens.end() - end);
  }
  if (walks()) draw.wanted = total_of(kept());
  if (!walks()) return draw.best;
  double target = random.uniform() * draw.wanted;
  for (const Token token : kept()) {
    target -= weight(token);
    if (target < 0) return token;
  }
  return draw.best;
}

}  // namespace thimble::core
