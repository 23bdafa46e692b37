// Layers that differ in size. Each such model is held to one whose layers are all alike, and which
// has to compute the same bits.
#include <doctest/doctest.h>

#include "tests/support/storage.hpp"

namespace thimble::testing {
namespace {

using core::LayerKind;
using tools::Draft;

std::vector<float> logits_of(Draft& draft) {
  core::Random random(1);
  return all_logits(*open_bytes(write_model(draft)), options_for(128), random_tokens(100, random));
}

// Repeats the conditioning of `from` until it has the size of that of `to`.
void repeat_conditioning(const schema::ConditioningT& from, schema::ConditioningT& to) {
  for (size_t i = 0; i < to.mean.size(); ++i) {
    const size_t source = i % from.mean.size();
    to.mean[i] = from.mean[source];
    to.first[i] = from.first[source];
    to.gain[i] = from.gain[source];
  }
}

// Gives `wide` the weights of `narrow`, with rows repeated and columns of zeros added to fill it.
void copy_weights(const Draft& narrow, Draft& wide) {
  for (size_t i = 0; i < wide.matrices.size(); ++i) {
    const Draft::PendingMatrix from = narrow.matrices[i];
    wide.matrices[i].reader.read_row = [from](uint32_t row, std::span<float> values) {
      std::ranges::fill(values, 0.0F);
      from.reader.read_row(row % from.stored->rows, values.first(from.stored->columns));
    };
  }
  for (size_t i = 0; i < wide.model.layers.size(); ++i) {
    repeat_conditioning(*narrow.model.layers[i]->keys, *wide.model.layers[i]->keys);
    repeat_conditioning(*narrow.model.layers[i]->values, *wide.model.layers[i]->values);
  }
}

// Makes the attention of the layers of one kind add nothing to the residual stream.
void silence(LayerKind kind, Draft& draft) {
  for (size_t i = 0; i < draft.model.layers.size(); ++i) {
    for (Draft::PendingMatrix& matrix : draft.matrices) {
      if (draft.shape.kinds[i] != kind || matrix.stored != draft.model.layers[i]->output.get())
        continue;
      matrix.reader.read_row = [](uint32_t, std::span<float> values) {
        std::ranges::fill(values, 0.0F);
      };
    }
  }
}

}  // namespace

TEST_CASE("layers with fewer KV heads or a narrower feed-forward equal ones that are padded") {
  ModelSpec spec = spec_with(LayerKind::kWindow);
  spec.shape.layers = 4;
  spec.shape.sizes = core::in_every_layer({2, 64, 96});
  const auto wide = seeded_draft(spec);
  spec.shape.sizes = {{{1, 64, 96}, {2, 64, 32}, {2, 64, 64}, {1, 64, 96}}};
  const auto narrow = seeded_draft(spec);
  copy_weights(*narrow, *wide);
  CHECK(same_bits(logits_of(*narrow), logits_of(*wide)));
}

TEST_CASE("window and full layers each keep to their own head size") {
  for (const LayerKind heard : {LayerKind::kWindow, LayerKind::kAttention}) {
    const LayerKind silent =
        heard == LayerKind::kWindow ? LayerKind::kAttention : LayerKind::kWindow;
    for (const auto& [own, other] : {std::pair(64U, 256U), std::pair(128U, 64U)}) {
      ModelSpec spec = spec_with(LayerKind::kWindow);
      spec.shape.sizes = core::in_every_layer({1, own, 32});
      const auto alike = seeded_draft(spec);
      for (uint32_t i = 0; i < spec.shape.layers; ++i) {
        if (spec.shape.kinds[i] == silent) spec.shape.sizes[i] = {1, other, 32};
      }
      const auto mixed = seeded_draft(spec);
      for (uint32_t i = 0; i < spec.shape.layers; ++i) {
        repeat_conditioning(*alike->model.layers[i]->keys, *mixed->model.layers[i]->keys);
        repeat_conditioning(*alike->model.layers[i]->values, *mixed->model.layers[i]->values);
      }
      silence(silent, *alike);
      silence(silent, *mixed);
      CHECK(same_bits(logits_of(*alike), logits_of(*mixed)));
    }
  }
}

TEST_CASE("a model with layers of several sizes is calibrated, and keeps to a KV budget") {
  const auto model = calibrated_model(*seeded_draft(mixed_spec()), {});
  const Plan plan = model->plan(options_for(model->info().trained_context, "4.5"));
  CHECK(plan.kv_bits_per_value <= 4.5);
  CHECK(plan.kv_bits_per_value > 4);
  CHECK(model->plan(options_for(64, "auto")).kv_kl_measured);
}

TEST_CASE("its prefix file lists each layer's KV heads, and that of any other model lists none") {
  const std::vector<Token> text = {1, 2, 3};
  const auto listed = [&](const ModelSpec& spec) {
    const std::vector<std::byte> bytes = prefix_of(*seeded_model(spec), options_for(64), text);
    core::PrefixFile file;
    check(file.open(bytes));
    return std::vector(file.layer_kv_heads.begin(), file.layer_kv_heads.end());
  };
  CHECK(listed(mixed_spec()) == std::vector<uint16_t>{0, 1, 0, 2});
  CHECK(listed(spec_with(LayerKind::kWindow)).empty());
}

TEST_CASE("layers of one kind with two head sizes are refused, and so is a size that wraps round") {
  core::Shape shape = ModelSpec().shape;
  shape.sizes[1] = {1, 128, 32};
  CHECK(shape.check().code == THIMBLE_UNSUPPORTED);
  shape.sizes = core::in_every_layer({1, 65536 + 64, 32});
  CHECK(shape.check().code == THIMBLE_UNSUPPORTED);
}

}  // namespace thimble::testing
