#include "runtime/encoder/encoder_pass.hpp"

#include <limits>

#include "backends/widened.hpp"

namespace thimble::core {
namespace {

constexpr Status kEncoderNonFinite = {THIMBLE_NON_FINITE,
                                      "the encoder computed an infinity or a NaN"};

void layer_norm(const schema::LayerNorm& norm, float epsilon, std::span<float> x) {
  Lanes sums{};
  for (size_t first = 0; first < x.size(); first += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += x[first + lane];
  }
  const float mean = flush_tiny(sum_lanes(sums) / static_cast<float>(x.size()));
  for (float& value : x) value = flush_tiny(value - mean);
  rms_norm(x, view(norm.scale()), epsilon, x);
  add_to(x, view(norm.bias()));
}

// Calls visit(range) for each `step` of [0, size).
template <typename Visit>
void in_steps(uint32_t size, uint32_t step, Visit visit) {
  for (uint32_t begin = 0; begin < size; begin += step) {
    visit(Range{begin, std::min(begin + step, size)});
  }
}

}  // namespace

EncoderPass::EncoderPass(const Encoder& encoder, const Backend* backend, EncoderLimits limits,
                         Layout& layout)
    : encoder_(&encoder),
      backend_(backend),
      format_{encoder.shape.head_size()},
      batch_(std::min(limits.batch, limits.tokens)),
      input_{layout.take<thimble_token>(limits.tokens)} {
  const EncoderShape& shape = encoder.shape;
  const auto rows = [&](uint32_t count) {
    return Rows{layout.take<float>(uint64_t{count} * shape.hidden_size), shape.hidden_size};
  };
  layout.overlay([&] { tokenizer_ = PieceTokenizer(encoder.pieces, limits.tokens, layout); },
                 [&] {
                   residual_ = rows(limits.tokens);
                   const uint64_t tiles =
                       uint64_t{ceil_div(limits.tokens, kTileTokens)} * shape.heads;
                   tiles_ = layout.take<std::byte>(tiles * format_.bytes());
                   projected_ = rows(batch_);
                   mixed_ = rows(batch_);
                   wide_ = layout.take<float>(uint64_t{batch_} * shape.ffn_size);
                   const uint32_t widest = std::max(shape.ffn_size, shape.hidden_size);
                   strips_ = layout.take<ActivationStrip>(uint64_t{batch_} * widest / kStripSize);
                   attend_scratch_ = layout.take<AttendScratch>(1);
                   sums_ = layout.take<float>(uint64_t{kMaxQueries} * format_.head_size);
                 });
}

void EncoderPass::start() {
  input_.count = 0;
  second_from_ = std::numeric_limits<size_t>::max();
  input_.add(encoder_->pieces.opening);
}

void EncoderPass::start_second() {
  for (const thimble_token token : encoder_->pieces.between) input_.add(token);
  second_from_ = input_.count;
}

size_t EncoderPass::finish() {
  input_.add(encoder_->pieces.closing);
  input_.kept().back() = encoder_->pieces.closing;
  return input_.count;
}

// In `mixed_`.
std::span<float> EncoderPass::copy_of_residual(Range rows) const {
  const std::span<float> copy = mixed_.values.first(size_t{rows.size()} * mixed_.width);
  std::copy_n(residual_[rows.begin].data(), copy.size(), copy.data());
  return copy;
}

std::byte* EncoderPass::tile(uint32_t head, uint32_t position) const {
  return &tiles_[(size_t{position / kTileTokens} * encoder_->shape.heads + head) * format_.bytes()];
}

void EncoderPass::look_up() {
  const schema::Encoder& stored = *encoder_->stored;
  for (uint32_t position = 0; position < length(); ++position) {
    heartbeat_.beat();
    const std::span<float> x = residual_[position];
    const size_t segment = position >= second_from_ ? 1 : 0;
    unpack_row(encoder_->matrix(stored.embedding()), tokens()[position], x);
    unpack_row(encoder_->matrix(stored.positions()), position, projected_[0]);
    add_to(x, view(stored.segments()).subspan(segment * x.size(), x.size()));
    add_to(x, projected_[0]);
    layer_norm(*stored.embedding_norm(), stored.norm_epsilon(), x);
  }
}

// It leaves the input rotated.
void EncoderPass::project(const schema::Dense& dense, std::span<float> input, float* out) const {
  const Matrix matrix = encoder_->matrix(dense.matrix());
  const auto rows = static_cast<uint32_t>(input.size() / matrix.columns);
  for (size_t row = 0; row < rows; ++row) {
    backend_->rotate_input(view(dense.gains()),
                           input.subspan(row * matrix.columns, matrix.columns));
  }
  backend_->quantize(input, strips_.data());
  heartbeat_.multiply(*backend_, matrix, {input.data(), strips_.data(), rows}, out);
  const std::span<const float> bias = view(dense.bias());
  widened(*backend_, [=] {
    for (size_t row = 0; row < rows; ++row) add_to({out + row * bias.size(), bias.size()}, bias);
  });
}

// Projects the rows to keys or values. False if they do not fit a tile's halves.
bool EncoderPass::store(const schema::Dense& dense, Side side, Range rows) const {
  project(dense, copy_of_residual(rows), projected_.values.data());
  const size_t size = format_.head_size;
  bool fits = true;
  for (uint32_t head = 0; head < encoder_->shape.heads; ++head) {
    for (uint32_t position = rows.begin; position < rows.end; ++position) {
      const auto vector = projected_[position - rows.begin].subspan(head * size, size);
      fits &= backend_->encode(format_, side, position % kTileTokens, vector, tile(head, position));
    }
  }
  return fits;
}

// From the queries in some rows of `projected_` to those rows of `mixed_`.
void EncoderPass::attend_head(uint32_t head, Range own_rows) const {
  const size_t size = format_.head_size;
  std::array<Query, kMaxQueries> queries;
  std::array<Partial, kMaxQueries> totals;
  for (uint32_t q = 0; q < own_rows.size(); ++q) {
    queries[q] = {.values = &projected_[own_rows.begin + q][head * size], .visible = length()};
  }
  in_steps(length(), kSegmentTokens, [&](Range positions) {
    heartbeat_.beat();
    Segment segment{format_, positions.begin};
    for (uint32_t i = 0; i < ceil_div(positions.size(), kTileTokens); ++i) {
      segment.tiles[i] = tile(head, positions.begin + i * kTileTokens);
    }
    std::array<Partial, kMaxQueries> partials;
    backend_->attend(segment, std::span(queries).first(own_rows.size()), attend_scratch_[0],
                     partials.data(), sums_.data());
    // `mixed_` has the mean of the values so far, by their shares.
    for (uint32_t q = 0; q < own_rows.size(); ++q) {
      const std::span<float> mean = mixed_[own_rows.begin + q].subspan(head * size, size);
      if (positions.begin == 0) {
        totals[q] = {partials[q].max, 0, 0};
        std::ranges::fill(mean, 0.0F);
      }
      const float max = std::max(totals[q].max, partials[q].max);
      const float earlier = flush_tiny(totals[q].sum * exp2(totals[q].max - max));
      const float scale = exp2(partials[q].max - max);
      totals[q] = {max, earlier + partials[q].sum * scale, 0};
      const float keep = flush_tiny(earlier / totals[q].sum);
      const float take = flush_tiny(scale / totals[q].sum);
      const float* sums = &sums_[q * size];
      for (size_t i = 0; i < size; ++i) {
        mean[i] = flush_tiny(mean[i] * keep + flush_tiny(sums[i]) * take);
      }
    }
  });
}

void EncoderPass::attend(Range rows) const {
  const float to_bits = kLog2E / std::sqrt(static_cast<float>(format_.head_size));
  widened(*backend_, [=, this] {
    for (float& value : projected_.values.first(size_t{rows.size()} * projected_.width)) {
      value = flush_tiny(value * to_bits);
    }
    for (uint32_t head = 0; head < encoder_->shape.heads; ++head) {
      in_steps(rows.size(), kMaxQueries, [&](Range own_rows) { attend_head(head, own_rows); });
    }
  });
}

// Adds `projected_` to those rows of the residual stream.
void EncoderPass::add_and_normalise(const schema::LayerNorm& norm, Range rows) const {
  widened(*backend_, [&norm, rows, this] {
    for (uint32_t row = rows.begin; row < rows.end; ++row) {
      add_to(residual_[row], projected_[row - rows.begin]);
      layer_norm(norm, encoder_->stored->norm_epsilon(), residual_[row]);
    }
  });
}

void EncoderPass::advance(const schema::EncoderLayer& layer, Range rows) const {
  float* projected = projected_.values.data();
  project(*layer.query(), copy_of_residual(rows), projected);
  attend(rows);
  project(*layer.output(), mixed_.values.first(size_t{rows.size()} * mixed_.width), projected);
  add_and_normalise(*layer.attention_norm(), rows);

  const std::span<float> wide = wide_.first(size_t{rows.size()} * encoder_->shape.ffn_size);
  project(*layer.up(), copy_of_residual(rows), wide.data());
  backend_->activate(kGelu, wide, nullptr);
  project(*layer.down(), wide, projected);
  add_and_normalise(*layer.ffn_norm(), rows);
}

// The last layer computes only the first `rows_needed`.
Status EncoderPass::run_layers(uint32_t rows_needed) {
  look_up();
  const auto& layers = *encoder_->stored->layers();
  for (uint32_t index = 0; index < layers.size(); ++index) {
    const schema::EncoderLayer& layer = *layers.Get(index);
    bool fits = true;
    in_steps(length(), batch_, [&](Range rows) {
      fits = fits && store(*layer.key(), Side::kKey, rows) &&
             store(*layer.value(), Side::kValue, rows);
    });
    if (!fits) return kEncoderNonFinite;
    const uint32_t rows = index + 1 < layers.size() ? length() : rows_needed;
    in_steps(rows, batch_, [&](Range some) { advance(layer, some); });
  }
  return {};
}

Status EncoderPass::embed(std::span<const float>& result, Rows* token_rows) {
  const uint32_t pooled = encoder_->stored->pooling() == schema::Pooling::Mean ? length() : 1;
  THIMBLE_TRY(run_layers(token_rows != nullptr ? length() : pooled));
  if (token_rows != nullptr) {
    *token_rows = {residual_.values.first(size_t{length()} * residual_.width), residual_.width};
  }
  const std::span<float> embedding = copy_of_residual({0, 1});
  for (uint32_t row = 1; row < pooled; ++row) add_to(embedding, residual_[row]);
  const float norm = std::sqrt(dot(embedding, embedding));
  if (!is_finite(norm)) return kEncoderNonFinite;
  for (float& value : embedding) value = flush_tiny(value / std::max(norm, kTiny));
  result = embedding;
  return {};
}

Status EncoderPass::score(float& score) {
  THIMBLE_TRY(run_layers(1));
  const schema::Encoder& stored = *encoder_->stored;
  const std::span<float> pooled = projected_[0];
  project(*stored.pooler(), copy_of_residual({0, 1}), pooled.data());
  if (!is_finite(max_abs(pooled))) return kEncoderNonFinite;
  for (float& value : pooled) value = 2 * sigmoid(2 * value) - 1;  // tanh
  score = dot(pooled, view(stored.score_weights())) + stored.score_bias();
  return is_finite(score) ? Status{} : kEncoderNonFinite;
}

}  // namespace thimble::core
