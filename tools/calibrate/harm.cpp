#include "tools/calibrate/harm.hpp"

#include <numeric>
#include <optional>

#include "backends/widened.hpp"

namespace thimble::tools {
namespace {

// A read is passed over if its share is below this part of the largest far one.
constexpr float kNegligibleShare = 0.02F;

// How much a channel of the stream counts. A model that has a norm after its output matrix lets a
// few channels grow huge, and then all but ignores them, as the weights of its next norm show. In
// other models those weights gave a worse estimate.
float channel_weight(const core::Layer& layer, size_t channel) {
  return layer.output.norm.empty() ? 1 : layer.ffn_norm[channel];
}

// For each token: what an error after the output matrix is multiplied by, squared, over the squared
// length of the stream. The weights of a norm after the matrix are left to HeadReads.
Floats stream_weights(const core::Machine& machine, const LayerView& view) {
  const core::Projection& output = view.layer.output;
  const auto attended = view.rows.projected.attended.values.first(size_t{view.positions.size()} *
                                                                  output.matrix.columns);
  Floats added =
      project(machine, output.matrix, {attended.begin(), attended.end()}, view.layer.gains.output);
  Floats weights(view.positions.size(), 1);
  for (uint32_t token = 0; token < weights.size(); ++token) {
    const auto row =
        std::span(added).subspan(size_t{token} * output.matrix.rows, output.matrix.rows);
    if (!output.norm.empty()) {
      const float epsilon = machine.model->norm_epsilon;
      weights[token] = 1 / (core::dot(row, row) / static_cast<float>(row.size()) + epsilon);
      core::rms_norm(row, output.norm, epsilon, row);
    }
    core::add_to(row, view.residual[token]);
    for (size_t i = 0; i < row.size(); ++i) row[i] *= channel_weight(view.layer, i);
    weights[token] /= core::dot(row, row) + core::kTiny;
  }
  return weights;
}

// The output matrix as [tiled channel][row], times the weights of any norm after it and of the
// stream.
Floats output_columns(const core::Layer& layer) {
  const core::Projection& output = layer.output;
  const core::Matrix& matrix = output.matrix;
  Floats columns(size_t{layer.shape.query_size()} * matrix.rows);
  Floats row(matrix.columns);
  for (uint32_t i = 0; i < matrix.rows; ++i) {
    core::unpack_row(matrix, i, row);
    core::restore_row(layer.gains.output, row);
    const float weight = (output.norm.empty() ? 1 : output.norm[i]) * channel_weight(layer, i);
    for (uint32_t column = 0; column < layer.shape.own_query_size(); ++column) {
      columns[tiled_channel(layer.shape, column) * matrix.rows + i] =
          core::flush_tiny(row[column] * weight);
    }
  }
  return columns;
}

// One head's vectors, end to end.
struct Vectors {
  Vectors(size_t count, size_t channels) : size(channels), values(count * channels) {}
  Vectors(const core::Rows& rows, const LayerView& view, uint32_t head)
      : Vectors(view.positions.size(), view.layer.shape.head_size) {
    for (uint32_t i = 0; i < count(); ++i) {
      std::ranges::copy(rows[i].subspan(head * size, size), (*this)[i].begin());
    }
  }

  [[nodiscard]] size_t count() const { return values.size() / size; }
  std::span<float> operator[](size_t i) { return {&values[i * size], size}; }
  std::span<const float> operator[](size_t i) const { return {&values[i * size], size}; }

  size_t size;
  Floats values;
};

// Each centred vector's squared length over their mean. Position 0 has a centre of its own.
Floats relative_energies(Vectors vectors) {
  const auto others = static_cast<float>(vectors.count() - 1);
  Floats mean(vectors.size);
  for (size_t i = 1; i < vectors.count(); ++i) core::add_to(mean, vectors[i]);
  for (float& channel : mean) channel /= -others;
  Floats energies(vectors.count());
  for (size_t i = 1; i < vectors.count(); ++i) {
    core::add_to(vectors[i], mean);
    energies[i] = core::dot(vectors[i], vectors[i]);
  }
  const float usual = std::accumulate(energies.begin(), energies.end(), 0.0F) / others;
  for (float& energy : energies) energy /= usual + core::kTiny;
  return energies;
}

// What the query heads of one KV head share.
struct KvHead {
  KvHead(const core::Model& model, const LayerView& view, uint32_t head)
      : keys(view.rows.tiled.keys, view, head), values(view.rows.tiled.values, view, head) {
    Vectors unturned = keys;
    const Floats frequencies = frequencies_of(model, view.layer);
    for (uint32_t i = 0; i < keys.count(); ++i) {
      undo_rope(frequencies, i, unturned[i]);
    }
    energies = {relative_energies(std::move(unturned)), relative_energies(values)};
  }

  Vectors keys, values;
  std::array<Floats, 2> energies;
};

// What one query head reads.
class HeadReads {
 public:
  // `columns` are the head's own, of output_columns.
  HeadReads(const core::Shape& shape, const LayerView& view, const KvHead& kv,
            std::span<const float> columns)
      : kv_(kv),
        window_(view.layer.shape.kind == core::LayerKind::kWindow ? shape.window
                                                                  : core::kMaxContext),
        has_resume_points_(shape.count(core::LayerKind::kAttention) == shape.layers),
        gram_(kv.values.size, kv.values.size),
        mapped_(kv.values.count(), kv.values.size),
        shares_(kv.values.count()) {
    const size_t size = kv.values.size;
    const auto column = [&](size_t i) {
      return columns.subspan(i * shape.hidden_size, shape.hidden_size);
    };
    for (size_t i = 0; i < size; ++i) {
      for (size_t j = 0; j <= i; ++j) gram_[i][j] = gram_[j][i] = core::dot(column(i), column(j));
    }
    for (size_t s = 0; s < mapped_.count(); ++s) {
      for (size_t i = 0; i < size; ++i) mapped_[s][i] = core::dot(gram_[i], kv.values[s]);
    }
  }

  void add_query(uint32_t position, std::span<const float> query, float weight, LayerHarm& harm) {
    const uint32_t first = position + 1 - std::min(position + 1, window_);
    const uint32_t block = position / core::kTileTokens;
    const uint32_t far_end = std::max(block, 1U) * core::kTileTokens - core::kTileTokens;
    softmax(query, {first, position + 1});
    choose_reads({first, position + 1}, far_end);
    // Just after a resume point, the block before is read from the narrow codes too.
    const float after_resume =
        has_resume_points_ ? static_cast<float>(core::kTileTokens) / core::kResumeTokens : 0;

    std::array<double, 2> far{};
    std::array<double, 2> all{};
    const Outputs outputs = sum_reads();
    for (const uint32_t s : reads_) {
      float farness = s < block * core::kTileTokens ? after_resume : 0;
      if (s < far_end) farness = 1;
      const auto squared = static_cast<double>(shares_[s]) * static_cast<double>(shares_[s]);
      const std::array<float, 2> factors = {distance(s, outputs) * kv_.energies[0][s],
                                            kv_.energies[1][s]};
      for (size_t side = 0; side < 2; ++side) {
        all[side] += squared * static_cast<double>(factors[side]);
        far[side] += squared * static_cast<double>(factors[side] * farness);
      }
    }
    for (size_t c = 0; c < query.size(); ++c) {
      const std::array<float, 2> uses = {query[c] * query[c] / static_cast<float>(query.size()),
                                         gram_[c][c]};
      for (size_t side = 0; side < 2; ++side) {
        const double use = static_cast<double>(uses[side]) * static_cast<double>(weight);
        harm.far[side][c] += far[side] * use;
        harm.all[side][c] += all[side] * use;
      }
    }
  }

 private:
  // The head's output, and that times the Gram matrix of its columns.
  struct Outputs {
    std::array<float, turboquant::kMaxSize> plain, mapped;
  };

  void softmax(std::span<const float> query, core::Range seen) {
    const auto shares = std::span(shares_).subspan(seen.begin, seen.size());
    const float to_bits = core::kLog2E / std::sqrt(static_cast<float>(query.size()));
    for (uint32_t s = seen.begin; s < seen.end; ++s)
      shares_[s] = core::dot(query, kv_.keys[s]) * to_bits;
    const float top = std::ranges::max(shares);
    for (float& share : shares) share = core::exp2(share - top);
    const float sum = std::accumulate(shares.begin(), shares.end(), 0.0F);
    for (float& share : shares) share /= sum;
  }

  void choose_reads(core::Range seen, uint32_t far_end) {
    float largest_far = 0;
    for (uint32_t s = std::max(seen.begin, 1U); s < far_end; ++s) {
      largest_far = std::max(largest_far, shares_[s]);
    }
    reads_.clear();
    for (uint32_t s = seen.begin; s < seen.end; ++s) {
      if (shares_[s] > kNegligibleShare * largest_far) reads_.push_back(s);
    }
  }

  [[nodiscard]] Outputs sum_reads() const {
    Outputs outputs{};
    for (const uint32_t s : reads_) {
      const float share = shares_[s];
      const auto value = kv_.values[s];
      const auto mapped = mapped_[s];
      for (size_t c = 0; c < value.size(); ++c) {
        outputs.plain[c] += share * value[c];
        outputs.mapped[c] += share * mapped[c];
      }
    }
    return outputs;
  }

  // |W (value - output)|^2
  [[nodiscard]] float distance(uint32_t s, const Outputs& outputs) const {
    const auto value = kv_.values[s];
    const auto mapped = mapped_[s];
    Outputs gaps;
    for (size_t c = 0; c < value.size(); ++c) {
      gaps.plain[c] = value[c] - outputs.plain[c];
      gaps.mapped[c] = mapped[c] - outputs.mapped[c];
    }
    return std::max(core::dot(std::span(gaps.plain).first(value.size()), gaps.mapped), 0.0F);
  }

  const KvHead& kv_;
  uint32_t window_;
  bool has_resume_points_;
  Vectors gram_;
  Vectors mapped_;  // each value times gram_
  Floats shares_;
  std::vector<uint32_t> reads_;
};

// A gate is taken as one factor for the whole head.
float mean_square_gate(const LayerView& view, uint32_t token, uint32_t head) {
  if (view.rows.gates.width == 0) return 1;
  const size_t size = view.layer.shape.own_size;
  float sum = 0;
  for (const float gate : view.rows.gates[token].subspan(head * size, size)) {
    sum += core::sigmoid(gate) * core::sigmoid(gate);
  }
  return sum / static_cast<float>(size);
}

}  // namespace

LayerHarm::LayerHarm(size_t channels) {
  far.fill(std::vector<double>(channels));
  all = far;
}

void LayerHarm::add(const LayerHarm& other, double far_weight, double all_weight, size_t at) {
  for (size_t side = 0; side < far.size(); ++side) {
    for (size_t c = 0; c < other.far[side].size(); ++c) {
      far[side][at + c] += other.far[side][c] * far_weight;
      all[side][at + c] += other.all[side][c] * all_weight;
    }
  }
}

LayerHarm estimate_harm(const core::Machine& machine, const LayerView& view, uint32_t first_query,
                        uint32_t query_step) {
  const core::LayerShape& shape = view.layer.shape;
  const size_t size = shape.head_size;
  const Floats weights = stream_weights(machine, view);
  const Floats columns = output_columns(view.layer);
  const size_t head_floats = columns.size() / shape.heads;
  std::vector<std::optional<KvHead>> kv_heads(shape.kv_heads);
  machine.tasks.run(shape.kv_heads, [&](uint32_t head, uint32_t) {
    kv_heads[head].emplace(*machine.model, view, head);
  });

  std::vector<LayerHarm> of_heads(shape.heads, LayerHarm(size));
  machine.tasks.run(shape.heads, [&](uint32_t head, uint32_t) {
    core::widened(*machine.backend, [&] {
      HeadReads reads(machine.shape(), view, kv_heads[head / shape.queries_per_kv_head()].value(),
                      std::span(columns).subspan(head * head_floats, head_floats));
      for (uint32_t token = first_query; token < view.positions.size(); token += query_step) {
        reads.add_query(token, view.rows.tiled.queries[token].subspan(head * size, size),
                        weights[token] * mean_square_gate(view, token, head), of_heads[head]);
      }
    });
  });

  // In a fixed order, so that the threads change nothing.
  LayerHarm harm(shape.kv_size());
  const double weight = 1.0 / core::ceil_div(view.positions.size() - first_query, query_step);
  for (uint32_t head = 0; head < shape.heads; ++head) {
    harm.add(of_heads[head], weight, weight, head / shape.queries_per_kv_head() * size);
  }
  return harm;
}

}  // namespace thimble::tools
