#include "tools/calibrate/conditioning.hpp"

#include <cmath>

#include "backends/vector_ops.hpp"
#include "tools/calibrate/gains.hpp"
#include "tools/calibrate/harm.hpp"
#include "tools/eval/recall.hpp"

namespace thimble::tools {
namespace {

using Doubles = std::vector<double>;

constexpr size_t kFirstTokenSamples = 32;
// Prose seldom makes a model look far back, so the heads that retrieve would seem idle without
// texts to copy. There is one fewer than there are chunks, and together they count this much beside
// those.
constexpr double kCopyWeight = 0.2;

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

}  // namespace

struct LayerMoments {
  explicit LayerMoments(const core::LayerShape& s)
      : queries(s.query_size()),
        keys(s.kv_size()),
        values(s.kv_size()),
        first_keys(s.kv_size()),
        first_values(s.kv_size()),
        harm(s.kv_size()) {}

  Moments queries, keys, values;  // keys before RoPE; none of the three counts position 0
  Moments first_keys, first_values;
  LayerHarm harm;
};

namespace {

void gather(const core::Model& model, const LayerView& view, LayerMoments& moments) {
  const size_t size = view.layer.shape.head_size;
  for (uint32_t token = 1; token < view.positions.size(); ++token) {
    moments.queries.add(view.rows.tiled.queries[token]);
  }
  if (view.layer.is_shared()) return;
  const Floats frequencies = frequencies_of(model, view.layer);
  moments.first_keys.add(view.rows.tiled.keys[0]);
  moments.first_values.add(view.rows.tiled.values[0]);
  std::vector<float> key(view.layer.shape.kv_size());
  for (uint32_t token = 1; token < view.positions.size(); ++token) {
    std::ranges::copy(view.rows.tiled.keys[token], key.begin());
    for (size_t at = 0; at < key.size(); at += size) {
      undo_rope(frequencies, token, std::span(key).subspan(at, size));
    }
    moments.keys.add(key);
    moments.values.add(view.rows.tiled.values[token]);
  }
}

// What is left of a mean square when the centre is taken off. The floor is above the rounding of a
// huge centre.
double spread_about(std::initializer_list<float> centre, double mean_square) {
  double spread = mean_square;
  for (const float part : centre) spread -= static_cast<double>(part) * static_cast<double>(part);
  return std::max(spread, 1e-7 * mean_square);
}

// Fits the centres of one head's keys. RoPE mixes the two channels of a pair, so they share their
// figures, and their gain holds at any position.
ChannelFigures fit_keys(std::span<const float> frequencies, const core::LayerShape& layer,
                        const LayerMoments& moments, uint32_t head, schema::ConditioningT& out) {
  const size_t size = layer.head_size;
  const size_t half = size / 2;
  const size_t base = head * size;
  // The mean of a block's turns: a pair that spins within a block averages out, and is not centred.
  std::vector<float> turn(size);
  std::vector<float> phases(size);
  for (uint32_t row = 0; row < core::kTileTokens; ++row) {
    core::rope_phases(frequencies, row, phases);
    for (size_t i = 0; i < size; ++i) turn[i] += phases[i] / core::kTileTokens;
  }
  const auto mean = std::span(out.mean).subspan(base, size);
  for (size_t i = 0; i < size; ++i) {
    mean[i] = static_cast<float>(moments.keys.mean(base + i));
    out.first[base + i] = core::flush_tiny(static_cast<float>(moments.first_keys.mean(base + i)));
  }
  core::rope(mean, turn.data(), mean);

  ChannelFigures figures{Doubles(size), Doubles(size), Doubles(size), Doubles(size)};
  for (size_t i = 0; i < size; ++i) {
    const std::array pair = {i % half, i % half + half};
    const double mean_square =
        moments.keys.mean_square(base + pair[0]) + moments.keys.mean_square(base + pair[1]);
    figures.spread[i] = spread_about({mean[pair[0]], mean[pair[1]]}, mean_square) / 2;
    for (const size_t channel : pair) {
      figures.far_harm[i] += moments.harm.far[0][base + channel] / 2;
      figures.all_harm[i] += moments.harm.all[0][base + channel] / 2;
      for (size_t q = 0; q < layer.queries_per_kv_head(); ++q) {
        figures.use[i] += moments.queries.mean_square(
            (size_t{head} * layer.queries_per_kv_head() + q) * size + channel);
      }
    }
    const auto terms = static_cast<double>(pair.size() * layer.queries_per_kv_head() * size);
    figures.score_variance += figures.spread[i] * figures.use[i] / terms;
  }
  return figures;
}

// A value channel is used as much as the output matrix reads it.
void add_value_use(const core::Model& model, uint32_t layer, Doubles& use) {
  const core::LayerShape s = model.shape.layer(layer);
  const core::Layer stored = model.layer(layer);
  const core::Matrix& output = stored.output.matrix;
  std::vector<float> row(output.columns);
  for (uint32_t i = 0; i < output.rows; ++i) {
    core::unpack_row(output, i, row);
    core::restore_row(stored.gains.output, row);
    for (uint32_t column = 0; column < s.own_query_size(); ++column) {
      const size_t channel = tiled_channel(s, column);
      const size_t kv_head = channel / s.head_size / s.queries_per_kv_head();
      use[kv_head * s.head_size + channel % s.head_size] +=
          static_cast<double>(row[column] * row[column]);
    }
  }
}

ChannelFigures fit_values(const core::LayerShape& layer, const LayerMoments& moments,
                          const Doubles& use, uint32_t head, schema::ConditioningT& out) {
  ChannelFigures figures;
  for (size_t i = size_t{head} * layer.head_size; i < (head + size_t{1}) * layer.head_size; ++i) {
    out.mean[i] = core::flush_tiny(static_cast<float>(moments.values.mean(i)));
    out.first[i] = core::flush_tiny(static_cast<float>(moments.first_values.mean(i)));
    figures.spread.push_back(spread_about({out.mean[i]}, moments.values.mean_square(i)));
    figures.use.push_back(use[i]);
    figures.far_harm.push_back(moments.harm.far[1][i]);
    figures.all_harm.push_back(moments.harm.all[1][i]);
  }
  return figures;
}

void fit_layer(const core::Model& model, uint32_t index, const LayerMoments& moments,
               Remedies remedies, schema::LayerT& out) {
  const core::LayerShape shape = model.shape.layer(index);
  const Floats frequencies = frequencies_of(model, model.layer(index));
  Doubles use(shape.kv_size());
  for (uint32_t reader = index; reader < model.shape.layers; ++reader) {
    if (model.shape.owner_of(reader) == index) add_value_use(model, reader, use);
  }
  const auto fit_side = [&](const ChannelFigures& figures, uint32_t head,
                            schema::ConditioningT& side) {
    if (head == 0) side.sensitivity = 0;
    if (remedies == Remedies::kAll) fit_gains(figures, head, side);
    if (!side.order.empty()) fit_bands(figures, head, side);
    add_sensitivity(figures, head, side);
  };
  for (uint32_t head = 0; head < shape.kv_heads; ++head) {
    fit_side(fit_keys(frequencies, shape, moments, head, *out.keys), head, *out.keys);
    fit_side(fit_values(shape, moments, use, head, *out.values), head, *out.values);
  }
  for (schema::ConditioningT* side : {out.keys.get(), out.values.get()}) {
    if (remedies < Remedies::kAll) side->gain.assign(side->gain.size(), 1);
    if (remedies < Remedies::kCentre) side->mean.assign(side->mean.size(), 0);
    if (remedies < Remedies::kFirstToken) side->first = side->mean;
  }
}

// Spans of the text and of random tokens, and then the same spans in another order.
std::vector<Token> copy_task(const core::Model& model, std::span<const std::vector<Token>> chunks,
                             uint64_t seed) {
  constexpr size_t kSpans = 16;
  core::Random random(seed);
  const size_t length = std::max<size_t>(chunks[0].size() / (2 * kSpans), 1);
  std::vector<std::vector<Token>> spans(std::min(kSpans, chunks[0].size() / 2));
  for (size_t i = 0; i < spans.size(); ++i) {
    const std::span<const Token> chunk = chunks[i % chunks.size()];
    const auto text = chunk.subspan(1 + random.next() % (chunk.size() - length), length);
    spans[i].assign(text.begin(), text.end());
    if (i % 4 == 0) fill_with_random_tokens(model, random, spans[i]);
  }
  std::vector<Token> task;
  for (int round = 0; round < 2; ++round) {
    for (const std::vector<Token>& span : spans) task.insert(task.end(), span.begin(), span.end());
    // Not std::shuffle, which differs between standard libraries.
    for (size_t i = spans.size(); i > 1; --i) std::swap(spans[i - 1], spans[random.next() % i]);
  }
  task[0] = chunks[0][0];
  return task;
}

// What a prompt may start with: a chat's first marker, and the BOS or else any word.
Token first_token(const core::Model& model, std::span<const Token> text, size_t sample) {
  const Token marker = model.chat.bos != core::kNoToken ? model.chat.bos : model.chat.turn_start;
  if (model.chat.present && marker != core::kNoToken && sample % 4 == 1) return marker;
  if (model.vocabulary.bos != core::kNoToken) return model.vocabulary.bos;
  return text[sample * text.size() / kFirstTokenSamples];
}

}  // namespace

KvCalibration::KvCalibration(const core::Machine& machine, const Texts& chunks, Remedies remedies,
                             uint32_t query_step)
    : machine_(machine),
      remedies_(remedies),
      query_step_(query_step),
      chunks_(chunks.size()),
      texts_(chunks) {
  for (size_t i = 0; i < copy_tasks(); ++i) texts_.push_back(copy_task(*machine.model, chunks, i));
  for (size_t i = 0; i < kFirstTokenSamples; ++i) {
    texts_.push_back({first_token(*machine.model, chunks[i % chunks.size()], i)});
  }
}

KvCalibration::~KvCalibration() = default;

void KvCalibration::observe(size_t text, const LayerView& view) {
  std::unique_ptr<LayerMoments>& moments = moments_[view.layer.owner];
  if (!moments) moments = std::make_unique<LayerMoments>(view.layer.shape);
  const uint32_t tokens = view.positions.size();
  if (text < chunks_) {
    const double weight = 1 / static_cast<double>(chunks_);
    gather(*machine_.model, view, *moments);
    moments->harm.add(estimate_harm(machine_, view, tokens / 16, query_step_), weight, weight);
  } else if (text < chunks_ + copy_tasks()) {
    moments->harm.add(estimate_harm(machine_, view, tokens / 2, query_step_),
                      kCopyWeight / static_cast<double>(copy_tasks()), 0);
  } else {
    gather(*machine_.model, view, *moments);
  }
}

void KvCalibration::fit(uint32_t layer, schema::ModelT& out) {
  const uint32_t owner = machine_.shape().owner_of(layer);
  if (!moments_.contains(owner) || last_reader_of(machine_.shape(), owner) != layer) return;
  fit_layer(*machine_.model, owner, *moments_[owner], remedies_, *out.layers[owner]);
  moments_.erase(owner);
}

}  // namespace thimble::tools
