#include "backends/metal/pipelines.hpp"

#include "backends/metal/arguments.hpp"

namespace thimble::core::metal {
namespace {

PipelineRequest request_for(Kernel kernel, const Variant& variant) {
  const uint32_t size = variant.format.head_size;
  const Widths widths = variant.format.widths;
  // Two kernels ask only whether a side is f16, banded or neither.
  const auto kind = [](uint32_t bits) {
    return bits == kF16Bits || bits == kBandedBits ? bits : 8;
  };
  switch (kernel) {
    case Kernel::kEncodeTiles:
      return {variant.format.is_banded() ? "encode_bands" : "encode_tiles",
              {size, widths.key, widths.value},
              kGroupSimds * kSimdLanes};
    case Kernel::kPrepareQueries: return {"prepare_queries", {size, kind(widths.key)}, kSimdLanes};
    case Kernel::kAttendParts:
      return {"attend_parts", {size, widths.key, widths.value}, kPartTiles * kSimdLanes};
    case Kernel::kMergeParts: return {"merge_parts", {size, 0, kind(widths.value)}, kSimdLanes};
    case Kernel::kMultiplyPanels:
      return {"multiply_panels",
              {0, 0, 0, static_cast<uint32_t>(variant.weights), variant.tokens},
              kGroupSimds * kSimdLanes};
    case Kernel::kNormaliseRows: return {"normalise_rows", {}, kGroupSimds * kSimdLanes};
    case Kernel::kRotateInputs: return {"rotate_inputs", {kRotatedChannels}, kSimdLanes};
    case Kernel::kTurnHeads: break;
  }
  return {"turn_heads", {size}, kSimdLanes};
}

}  // namespace

DeviceStatus Pipelines::reserve(const DeviceNeeds& needs) {
  release();
  DeviceStatus status;
  const auto need = [&](Kernel kernel, const Variant& variant) {
    if (status.ok()) status = add(kernel, variant);
  };
  for (const Widths widths : needs.widths) {
    if (widths == kNoWidths) continue;
    if (!TileFormat::largest(needs.head_size, widths).is_valid()) {
      return {DeviceFault::kUnsupported, "the Metal kernels take bands, or 2 to 6, 8 or 16 bits"};
    }
    for (const Kernel kernel : {Kernel::kEncodeTiles, Kernel::kPrepareQueries, Kernel::kAttendParts,
                                Kernel::kMergeParts}) {
      need(kernel, {{needs.head_size, widths}});
    }
  }
  if (needs.weights.empty()) return status;
  need(Kernel::kNormaliseRows, {});
  need(Kernel::kRotateInputs, {});
  need(Kernel::kTurnHeads, {{needs.head_size}});
  for (const WeightType type : kWeightTypes) {
    need(Kernel::kMultiplyPanels, {{}, type, 1});
    need(Kernel::kMultiplyPanels, {{}, type, kGroupTokens});
  }
  return status;
}

DeviceStatus Pipelines::add(Kernel kernel, const Variant& variant) {
  if (find(kernel, variant) != nullptr) return {};
  const PipelineRequest request = request_for(kernel, variant);
  made_[count_] = {kernel, request.constants, request.threads};
  const DeviceStatus status = device_.make_pipeline(request, made_[count_].handle);
  if (status.ok()) ++count_;
  return status;
}

void Pipelines::release() {
  while (count_ > 0) device_.release_pipeline(made_[--count_].handle);
}

const Pipeline* Pipelines::find(Kernel kernel, const Variant& variant) const {
  const Constants constants = request_for(kernel, variant).constants;
  for (const Pipeline& pipeline : std::span(made_).first(count_)) {
    if (pipeline.kernel == kernel && pipeline.constants == constants) return &pipeline;
  }
  return nullptr;
}

}  // namespace thimble::core::metal
