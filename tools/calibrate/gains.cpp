#include "tools/calibrate/gains.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "codecs/bands.hpp"

namespace thimble::tools {
namespace {

// How much near reads count in a band's harm. It guards the heads that calibration never saw look
// far, and the recent window, which has the same gains.
constexpr double kNearWeight = 0.002;

double mean_of(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// Keeps a channel that was idle in calibration from getting an extreme gain.
std::vector<double> floored(std::vector<double> values) {
  const double floor = 1e-4 * mean_of(values) + 1e-20;
  for (double& value : values) value = std::max(value, 0.0) + floor;
  return values;
}

// After a rotation, the codec's noise is the same in every channel and in proportion to the
// vector's length. The harm, sum(gain^2 spread) * sum(use / gain^2), is least at this gain.
double best_gain(double spread, double use) { return std::sqrt(std::sqrt(use / spread)); }

// Calibration sees little text, so it overstates how much heads differ. This takes a head's harm,
// as a multiple of a usual head's, to the power of 15/16. Unlike `pow`, square roots give the same
// bits everywhere.
std::vector<double> tempered(std::vector<double> harm, std::span<const double> spread) {
  constexpr double kUsualHarm = 1e-4;
  double sum = 0;
  for (size_t i = 0; i < harm.size(); ++i) sum += std::sqrt(spread[i] * harm[i]);
  const double multiple = sum * sum / static_cast<double>(harm.size()) / kUsualHarm;
  const double excess = std::sqrt(std::sqrt(std::sqrt(std::sqrt(multiple))));
  for (double& channel : harm) channel /= excess;
  return harm;
}

}  // namespace

void fit_gains(const ChannelFigures& figures, uint32_t head, schema::ConditioningT& out) {
  const std::vector<double> spread = floored(figures.spread);
  const std::vector<double> use = floored(figures.use);
  const double usual = best_gain(mean_of(spread), mean_of(use));
  for (size_t i = 0; i < spread.size(); ++i) {
    out.gain[head * spread.size() + i] = static_cast<float>(best_gain(spread[i], use[i]) / usual);
  }
}

void fit_bands(const ChannelFigures& figures, uint32_t head, schema::ConditioningT& out) {
  const size_t size = figures.spread.size();
  const std::vector<double> spread = floored(figures.spread);
  std::vector<double> harm = figures.far_harm;
  // Harm is linear in the noise, but the softmax is not. Where scores vary widely, coarse keys make
  // even a head that reads only nearby look far.
  const double near_weight = std::min(kNearWeight * (1 + figures.score_variance), 1.0);
  for (size_t i = 0; i < size; ++i) harm[i] += near_weight * figures.all_harm[i];
  harm = tempered(floored(harm), spread);

  // With the best gain, this is a channel's spread, and also its harm for each unit of noise.
  const auto weight = [&](uint8_t channel) { return std::sqrt(spread[channel] * harm[channel]); };
  const auto order = std::span(out.order).subspan(head * size, size);
  std::iota(order.begin(), order.end(), uint8_t{0});
  std::ranges::stable_sort(order, {}, weight);

  core::Random signs(head);
  for (size_t first = 0; first < size; first += core::kBandChannels) {
    const auto band = order.subspan(first, core::kBandChannels);
    double mean = 0;
    for (const uint8_t channel : band) mean += weight(channel) / core::kBandChannels;
    out.band_harm[(head * size + first) / core::kBandChannels] =
        static_cast<float>(std::clamp(core::kBandChannels * mean * mean, 1e-24, 1e12));
    const double to_levels = static_cast<double>(core::kBandUnit) / std::sqrt(mean);
    for (const uint8_t channel : band) {
      const double gain = best_gain(spread[channel], harm[channel]) * to_levels;
      out.band_gain[head * size + channel] =
          static_cast<float>(signs.next() >> 63U != 0 ? -gain : gain);
    }
  }
}

void add_sensitivity(const ChannelFigures& figures, uint32_t head, schema::ConditioningT& out) {
  const size_t size = figures.spread.size();
  double noise = 0;
  double harm = 0;
  for (size_t i = 0; i < size; ++i) {
    const auto gain = static_cast<double>(out.gain[head * size + i]);
    noise += gain * gain * figures.spread[i] / static_cast<double>(size);
    harm += figures.all_harm[i] / (gain * gain);
  }
  out.sensitivity += static_cast<float>(std::min(noise * harm, 1e12));
}

void add_plain_bands(uint32_t head_size, schema::ConditioningT& out) {
  out.band_gain.assign(out.gain.size(), core::kBandUnit);
  out.band_harm.assign(out.gain.size() / core::kBandChannels, 1);
  out.order.resize(out.gain.size());
  for (size_t i = 0; i < out.order.size(); ++i) out.order[i] = static_cast<uint8_t>(i % head_size);
}

}  // namespace thimble::tools
