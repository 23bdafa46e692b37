#include "tools/selftest/seeded_model.hpp"

#include <cstdlib>

#include "codecs/checksum.hpp"
#include "tools/import/families.hpp"
#include "tools/pack/model_writer.hpp"
#include "tools/selftest/seeded_bands.hpp"

namespace thimble::tools {

TempFolder::TempFolder() {
  std::string name = (std::filesystem::temp_directory_path() / "thimble-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) fail("cannot make ", name);
  path_ = name;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

ModelSpec spec_with(core::LayerKind kind) {
  ModelSpec spec;
  core::Shape& shape = spec.shape;
  shape.layers = 3;
  shape.kinds[0] = shape.kinds[2] = kind;
  if (kind == core::LayerKind::kWindow) shape.window = 40;
  if (!core::attends(kind)) shape.taps = 4;
  if (kind == core::LayerKind::kDelta) {
    shape.delta = {1, 2, 32, 32};
    shape.gated_attention = true;
  }
  return spec;
}

ModelSpec with_bands(ModelSpec spec) {
  spec.has_bands = true;
  if (spec.shape.window > 0) spec.shape.window = 70;
  return spec;
}

std::unique_ptr<Draft> seeded_draft(const ModelSpec& spec) {
  const Family& family = *std::ranges::find_if(families(), [&](const Family& each) {
    return each.other_kind == std::ranges::max(spec.shape.kinds) &&
           each.features.gemma4 == spec.features.gemma4;
  });
  const TensorSource source = [&](Role role, uint32_t layer, uint32_t rows, uint32_t) {
    const std::string name = (role == Role::kOutput ? "" : "model.") + family.hf_name(role, layer);
    return TensorReader{
        name, [name, rows, seed = spec.seed](uint32_t row, std::span<float> values) {
          const std::string label = rows == 1 ? name : name + std::to_string(row);
          core::Random random(core::checksum(std::as_bytes(std::span(label)), seed));
          const float vector_mean =
              name.ends_with(".weight") || name.ends_with("_scalar") ? 1.0F : 0.0F;
          for (float& value : values) {
            value = rows == 1
                        ? normal(random) * 0.2F + vector_mean
                        : normal(random) * 1.3F / std::sqrt(static_cast<float>(values.size()));
          }
        }};
  };
  Blueprint blueprint{
      family.hf_type, spec.shape, spec.features,
      rope_frequencies(spec.rope_base, spec.shape.first_of(core::LayerKind::kAttention).head_size),
      rope_frequencies(100, spec.shape.first_of(core::LayerKind::kWindow).head_size)};
  blueprint.features.gemma = family.features.gemma;
  blueprint.unturned = spec.unturned;
  auto draft = std::make_unique<Draft>(blueprint, source);
  // Beside a short window, the recent one costs three bits.
  if (spec.has_bands) draft->model.auto_budget = spec.shape.window > 0 ? 6 : 4;
  core::Random random(spec.seed);
  for (uint32_t index = 0; index < spec.shape.layers; ++index) {
    const auto& layer = draft->model.layers[index];
    for (schema::ConditioningT* side : {layer->keys.get(), layer->values.get()}) {
      if (side == nullptr) continue;
      side->mean = normals(side->mean.size(), random, 0.3F);
      side->first = normals(side->first.size(), random, 0.3F);
      for (float& gain : side->gain) gain = static_cast<float>(0.7 + 0.6 * random.uniform());
      side->sensitivity = static_cast<float>(random.uniform());
      if (!spec.has_bands) continue;
      const core::LayerShape shape = draft->shape.layer(index);
      SeededBandTables bands(shape.kv_heads, shape.head_size, random);
      side->band_gain = std::move(bands.gain);
      side->band_harm = std::move(bands.harm);
      side->order = std::move(bands.order);
    }
  }
  if (!spec.is_rotated) return draft;
  rotate_by_signs(*draft);
  for (size_t index = 0; index < draft->matrices.size(); ++index) {
    for (float& gain : gains_of(*draft, index))
      gain *= static_cast<float>(0.7 + 0.6 * random.uniform());
  }
  return draft;
}

std::vector<std::byte> write_model(Draft& draft, std::optional<core::WeightType> weights) {
  const TempFolder folder;
  ModelWriter(draft, weights, folder / "model").commit();
  const posix::Mapping file = map_file(folder / "model");
  return {file.bytes().begin(), file.bytes().end()};
}

std::unique_ptr<HostedModel> open_bytes(const std::vector<std::byte>& bytes) {
  posix::Mapping copy;
  check(copy.map_arena(bytes.size(), false));
  std::ranges::copy(bytes, copy.bytes().begin());
  return std::make_unique<HostedModel>(std::move(copy), "model");
}

std::unique_ptr<HostedModel> seeded_model(const ModelSpec& spec) {
  return open_bytes(write_model(*seeded_draft(spec), spec.weights));
}

}  // namespace thimble::tools
