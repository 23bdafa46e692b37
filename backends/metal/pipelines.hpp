// The kernels, specialised for one pool's head size, widths and weights.
#pragma once

#include <optional>

#include "backends/metal/device.hpp"

namespace thimble::core::metal {

enum class Kernel : uint8_t {
  kEncodeTiles,
  kPrepareQueries,
  kAttendParts,
  kMergeParts,
  kMultiplyPanels,
  kNormaliseRows,
  kRotateInputs,
  kTurnHeads,
};

// What a kernel is specialised for. Each ignores what it does not depend on.
struct Variant {
  TileFormat format;
  WeightType weights = WeightType::kF16;
  uint32_t tokens = 1;  // 1 or kGroupTokens
};

struct Pipeline {
  Kernel kernel{};
  Constants constants{};
  uint32_t threads = 0;
  void* handle = nullptr;
};

class Pipelines {
 public:
  explicit Pipelines(Device& device) : device_(device) {}
  Pipelines(const Pipelines&) = delete;
  Pipelines& operator=(const Pipelines&) = delete;
  ~Pipelines() { release(); }

  DeviceStatus reserve(const DeviceNeeds& needs);
  void release();
  // Null if `reserve` was not told of it.
  [[nodiscard]] const Pipeline* find(Kernel kernel, const Variant& variant) const;

 private:
  DeviceStatus add(Kernel kernel, const Variant& variant);

  static constexpr size_t kSides = turboquant::kWidths.size() + 1;
  Device& device_;
  // Two for each pair of widths, two for each type of weights, four for bands, and seven others.
  std::array<Pipeline, 2 * kSides * kSides + 2 * kWeightTypes.size() + 4 + 7> made_{};
  size_t count_ = 0;
};

}  // namespace thimble::core::metal
