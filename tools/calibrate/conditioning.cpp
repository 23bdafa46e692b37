#include "tools/calibrate/conditioning.hpp"

#include <cmath>
#include <numeric>

#include "backends/vector_ops.hpp"
#include "tools/calibrate/observe.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

using Doubles = std::vector<double>;

constexpr size_t kFirstTokenSamples = 32;

// Means and mean squares, channel by channel.
class Moments {
 public:
  explicit Moments(size_t channels) : sums_(channels), squares_(channels) {}

  void add(std::span<const float> row) {
    for (size_t i = 0; i < row.size(); ++i) {
      const auto value = static_cast<double>(row[i]);
      sums_[i] += value;
      squares_[i] += value * value;
    }
    ++count_;
  }

  [[nodiscard]] double mean(size_t i) const { return sums_[i] / count_; }
  [[nodiscard]] double mean_square(size_t i) const { return squares_[i] / count_; }

 private:
  Doubles sums_;
  Doubles squares_;
  double count_ = 0;
};

struct LayerMoments {
  explicit LayerMoments(const core::LayerShape& s)
      : queries(s.query_size()),
        keys(s.kv_size()),
        values(s.kv_size()),
        first_keys(s.kv_size()),
        first_values(s.kv_size()) {}

  Moments queries, keys, values;  // keys before RoPE; none of the three counts position 0
  Moments first_keys, first_values;
};

void gather(const core::Model& model, const LayerView& view, LayerMoments& moments) {
  const size_t size = view.layer.shape.head_size;
  moments.first_keys.add(view.rows.keys[0]);
  moments.first_values.add(view.rows.values[0]);
  std::vector<float> back(size);
  std::vector<float> key(view.layer.shape.kv_size());
  for (uint32_t token = 1; token < view.positions.size(); ++token) {
    core::rope_phases(model.rope_frequencies(view.layer.shape.kind), token, back);
    for (size_t i = size / 2; i < size; ++i) back[i] = -back[i];
    for (size_t at = 0; at < key.size(); at += size) {
      core::rope(view.rows.keys[token].subspan(at, size), back.data(),
                 std::span(key).subspan(at, size));
    }
    moments.keys.add(key);
    moments.queries.add(view.rows.queries[token]);
    moments.values.add(view.rows.values[token]);
  }
}

// After the rotation, the codec's noise is the same in every channel and in proportion to the
// vector's length. The harm, sum(gain^2 spread) * sum(use / gain^2), is least at these gains. The
// floors keep a channel that was idle in calibration from getting an extreme one.
void balance(std::span<const double> spread, std::span<const double> use, std::span<float> gain) {
  const auto mean_of = [](std::span<const double> values) {
    return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size()) +
           1e-20;
  };
  const double mean_spread = mean_of(spread);
  const double mean_use = mean_of(use);
  for (size_t i = 0; i < gain.size(); ++i) {
    const double ratio =
        (use[i] / mean_use + 1e-4) / (std::max(spread[i], 0.0) / mean_spread + 1e-4);
    gain[i] = static_cast<float>(std::sqrt(std::sqrt(ratio)));
  }
}

// RoPE mixes the two channels of a pair, so they share a gain, and it holds at any position.
void fit_keys(const core::Model& model, const core::LayerShape& layer, const LayerMoments& moments,
              uint32_t head, schema::ConditioningT& out) {
  const size_t size = layer.head_size;
  const size_t half = size / 2;
  const size_t base = head * size;
  // The mean of a block's turns: a pair that spins within a block averages out, and is not centred.
  std::vector<float> turn(size);
  std::vector<float> phases(size);
  for (uint32_t row = 0; row < core::kTileTokens; ++row) {
    core::rope_phases(model.rope_frequencies(layer.kind), row, phases);
    for (size_t i = 0; i < size; ++i) turn[i] += phases[i] / core::kTileTokens;
  }
  const auto mean = std::span(out.mean).subspan(base, size);
  for (size_t i = 0; i < size; ++i) {
    mean[i] = static_cast<float>(moments.keys.mean(base + i));
    out.first[base + i] = core::flush_tiny(static_cast<float>(moments.first_keys.mean(base + i)));
  }
  core::rope(mean, turn.data(), mean);

  Doubles spread(size);
  Doubles use(size);
  for (size_t i = 0; i < size; ++i) {
    for (const size_t channel : {i % half, i % half + half}) {
      const auto centre = static_cast<double>(mean[channel]);
      spread[i] += moments.keys.mean_square(base + channel) - centre * centre;
      for (size_t q = 0; q < layer.queries_per_kv_head(); ++q) {
        use[i] += moments.queries.mean_square(
            (size_t{head} * layer.queries_per_kv_head() + q) * size + channel);
      }
    }
  }
  balance(spread, use, std::span(out.gain).subspan(base, size));
}

// A value channel is used as much as the output matrix reads it.
Doubles value_use(const core::Model& model, uint32_t layer) {
  const core::LayerShape s = model.shape.layer(layer);
  const core::Matrix output = model.layer(layer).output.matrix;
  Doubles use(s.kv_size());
  std::vector<float> row(output.columns);
  for (uint32_t i = 0; i < output.rows; ++i) {
    core::unpack_row(output, i, row);
    for (size_t column = 0; column < row.size(); ++column) {
      const size_t kv_head = column / s.head_size / s.queries_per_kv_head();
      use[kv_head * s.head_size + column % s.head_size] +=
          static_cast<double>(row[column] * row[column]);
    }
  }
  return use;
}

void fit_values(const core::LayerShape& shape, const LayerMoments& moments, const Doubles& use,
                schema::ConditioningT& out) {
  Doubles spread(shape.kv_size());
  for (size_t i = 0; i < spread.size(); ++i) {
    const double mean = moments.values.mean(i);
    out.mean[i] = core::flush_tiny(static_cast<float>(mean));
    out.first[i] = core::flush_tiny(static_cast<float>(moments.first_values.mean(i)));
    spread[i] = moments.values.mean_square(i) - mean * mean;
  }
  for (size_t at = 0; at < spread.size(); at += shape.head_size) {
    balance(std::span(spread).subspan(at, shape.head_size),
            std::span(use).subspan(at, shape.head_size),
            std::span(out.gain).subspan(at, shape.head_size));
  }
}

// What a prompt may start with: the BOS, or else a chat's first marker or any word.
Token first_token(const core::Model& model, std::span<const Token> text, size_t sample) {
  if (model.vocabulary.bos != core::kNoToken && sample % 2 == 0) return model.vocabulary.bos;
  if (model.chat.present && sample % 4 == 1)
    return model.chat.bos != core::kNoToken ? model.chat.bos : model.chat.turn_start;
  return text[sample * text.size() / kFirstTokenSamples];
}

}  // namespace

void fit_conditioning(const HostedModel& model, const Options& options,
                      std::span<const std::vector<Token>> chunks, Remedies remedies,
                      schema::ModelT& out) {
  if (remedies == Remedies::kNone) return;
  const core::Model& inside = model.inside();
  const core::Shape& shape = inside.shape;
  std::vector<LayerMoments> moments;
  moments.reserve(shape.layers);
  for (uint32_t i = 0; i < shape.layers; ++i) moments.emplace_back(shape.layer(i));
  const ObservedModel observed(model, options, chunks[0].size());
  Progress progress("calibrating", chunks.size() * shape.attention_layers());
  const auto observe = [&](const LayerView& view) {
    gather(inside, view, moments[view.layer.index]);
    progress.add(1);
  };
  for (const std::vector<Token>& chunk : chunks) observed.run(chunk, observe);
  for (size_t i = 0; i < kFirstTokenSamples; ++i) {
    observed.run(std::array{first_token(inside, chunks[i % chunks.size()], i)}, observe);
  }

  for (uint32_t i = 0; i < shape.layers; ++i) {
    if (!core::attends(shape.kinds[i])) continue;
    schema::LayerT& layer = *out.layers[i];
    for (uint32_t head = 0; head < shape.layer(i).kv_heads; ++head)
      fit_keys(inside, shape.layer(i), moments[i], head, *layer.keys);
    fit_values(shape.layer(i), moments[i], value_use(inside, i), *layer.values);
    for (schema::ConditioningT* side : {layer.keys.get(), layer.values.get()}) {
      if (remedies < Remedies::kAll) side->gain.assign(side->gain.size(), 1);
      if (remedies < Remedies::kFirstToken) side->first = side->mean;
    }
  }
}

}  // namespace thimble::tools
