#include "runtime/session/logprobs.hpp"

#include <algorithm>
#include <numbers>

#include "codecs/numeric.hpp"

namespace thimble::core {
namespace {

// Far below any real value, and yet a context's worth of them has a finite sum.
constexpr float kLeastLogprob = -1e30F;

// For x >= 1, to an absolute 1e-9, from the series of atanh.
double natural_log(double x) {
  double halvings = 0;
  while (x >= 2) {
    x /= 2;
    ++halvings;
  }
  const double ratio = (x - 1) / (x + 1);
  double series = 0;
  for (int power = 17; power > 0; power -= 2) series = series * (ratio * ratio) + 1.0 / power;
  return halvings * std::numbers::ln2 + 2 * ratio * series;
}

}  // namespace

LogSoftmax::LogSoftmax(std::span<const float> logits) : top_(std::ranges::max(logits)) {
  double total = 0;
  for (const float logit : logits) total += static_cast<double>(exp2((logit - top_) * kLog2E));
  log_total_ = static_cast<float>(natural_log(total));
}

float LogSoftmax::of(float logit) const {
  return std::clamp(flush_tiny(logit - top_) - log_total_, kLeastLogprob, 0.0F);
}

float LogSoftmax::of_any(std::span<const float> logits, std::span<const Token> tokens) const {
  if (tokens.empty()) return 0;
  float top = logits[tokens[0]];
  for (const Token token : tokens) top = std::max(top, logits[token]);
  double total = 0;
  for (auto at = tokens.begin(); at != tokens.end(); ++at) {
    const bool is_repeat = std::find(tokens.begin(), at, *at) != at;
    if (!is_repeat) total += static_cast<double>(exp2((logits[*at] - top) * kLog2E));
  }
  return of(top + static_cast<float>(natural_log(total)));
}

void LogSoftmax::rank(std::span<const float> logits, std::span<thimble_logprob> likeliest) const {
  if (likeliest.empty()) return;
  // An insertion sort, in which `logprob` holds the logit.
  size_t count = 0;
  for (Token token = 0; token < logits.size(); ++token) {
    const float logit = logits[token];
    if (count == likeliest.size() && logit <= likeliest.back().logprob) continue;
    count = std::min(count + 1, likeliest.size());
    size_t at = count - 1;
    for (; at > 0 && likeliest[at - 1].logprob < logit; --at) likeliest[at] = likeliest[at - 1];
    likeliest[at] = {token, logit};
  }
  for (thimble_logprob& entry : likeliest) entry.logprob = of(entry.logprob);
}

}  // namespace thimble::core
