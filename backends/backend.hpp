// The one interface between the runtime and hardware.
//
// Kernels are stateless, allocate nothing and compute any sub-range, so the caller owns the
// threads. A release build checks nothing here: shapes were validated when the model was opened.
// The scalar backend defines every result, and each other CPU backend gives the same bits.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>

#include "codecs/assert.hpp"
#include "codecs/input_rotation.hpp"
#include "codecs/kv_tile.hpp"
#include "codecs/turboquant.hpp"
#include "codecs/weights.hpp"

namespace thimble::core {

struct Range {
  uint32_t begin = 0;
  uint32_t end = 0;

  [[nodiscard]] constexpr uint32_t size() const { return end - begin; }
};

// One row for each token, as floats (read by f16 weights) and as strips (read by the others).
struct Activations {
  const float* values = nullptr;
  const ActivationStrip* strips = nullptr;
  uint32_t tokens = 0;
};

// Softmax is taken over segments of this many positions, which are then merged in order. The cuts
// are at fixed positions, so any number of threads can share a context without changing a bit.
inline constexpr uint32_t kSegmentTiles = 8;
inline constexpr uint32_t kSegmentTokens = kSegmentTiles * kTileTokens;
inline constexpr uint32_t kMaxQueries = 16;
// Shares, the outputs of the softmax, are rounded to [0, kShareLimit], relative to the largest in
// their tile.
inline constexpr float kShareLimit = 127.0F;

inline constexpr float kUnseenScore = -std::numeric_limits<float>::infinity();

// The one score whose share is that of these two together.
inline float joint_score(float a, float b) {
  if (a == kUnseenScore) return b;
  return b == kUnseenScore ? a : a + softplus2(b - a);
}

// The largest query code against keys of this width. It keeps the sums of byte products that
// x86 forms within an int16 for any codes.
constexpr float query_limit(unsigned key_bits) {
  if (key_bits == kBandedBits) return 80;
  if (key_bits <= 4) return 63;
  if (key_bits == 5) return 85;
  return key_bits == 6 ? 75 : 127;
}

// Scores are in bits: the share of a key is 2^score.
struct Query {
  static constexpr size_t kPlannedBytes = 48;

  const float* values = nullptr;  // against f16 keys
  const int8_t* codes = nullptr;  // against quantized keys, with the next four
  float scale = 0;
  int32_t code_sum = 0;
  // The centring that was taken from the keys: dot(centre, a block's phases) is added to that
  // block's scores, and `first_offset` in place of it to the scores of the opening.
  const float* centre = nullptr;
  float first_offset = 0;
  uint32_t visible = 0;  // it attends to positions [hidden, visible)
  uint32_t hidden = 0;
};

// Up to kSegmentTiles consecutive tiles of one head, wherever they lie.
struct Segment {
  TileFormat format;
  uint32_t first_position = 0;  // a multiple of kTileTokens
  std::array<const std::byte*, kSegmentTiles> tiles{};
  const float* phases = nullptr;   // head_size floats for each tile
  uint32_t rows = kSegmentTokens;  // later ones belong to another segment
  uint32_t opening = 1;            // as in LayerCodec

  // A query sees the segment's rows [hidden, visible).
  [[nodiscard]] uint32_t hidden(const Query& query) const {
    return std::max(query.hidden, first_position) - first_position;
  }
  [[nodiscard]] uint32_t visible(const Query& query) const {
    return std::min(query.visible - first_position, rows);
  }

  [[nodiscard]] uint32_t opening_rows() const {
    return opening - std::min(opening, first_position);
  }

  // The joint score of the opening's rows that the query sees. `scores` is by row.
  [[nodiscard]] float opening_score(const Query& query, const float* scores) const {
    const uint32_t end = std::min(opening_rows(), visible(query));
    float joint = kUnseenScore;
    for (uint32_t row = hidden(query); row < end; ++row) joint = joint_score(joint, scores[row]);
    return joint;
  }

  // Whether each query sees a row, sees as far as the one before it, and has a tile for all it
  // sees.
  [[nodiscard]] bool is_seen_in_order_by(std::span<const Query> queries) const {
    uint32_t furthest = first_position + 1;
    for (const Query& query : queries) {
      if (query.visible < furthest || hidden(query) >= visible(query)) return false;
      if (tiles[(visible(query) - 1) / kTileTokens] == nullptr) return false;
      furthest = query.visible;
    }
    return true;
  }
};

// A softmax that is not yet normalised. It comes with head_size sums of shares times values.
struct Partial {
  float max;          // the largest score
  float sum;          // of 2^(score - max)
  float first_score;  // Segment::opening_score
};

// Working memory of one `attend` call.
struct AttendScratch {
  alignas(64) std::array<std::array<float, kSegmentTokens>, kMaxQueries> scores;
  alignas(64) std::array<std::array<uint8_t, kSegmentTokens>, kMaxQueries> shares;
  std::array<std::array<float, kSegmentTiles>, kMaxQueries> share_scales;
};

// The function x / (1 + 2^(x * (linear + cubic * x * x))).
struct Activation {
  float linear;
  float cubic;
};
inline constexpr Activation kSilu = {-kLog2E, 0};
// GELU in its tanh form. 1.5957691 is sqrt(8 / pi).
inline constexpr Activation kGelu = {-1.5957691F * kLog2E, -1.5957691F * 0.044715F * kLog2E};

// A causal convolution of each channel with its own past.
struct Convolution {
  const float* weights;  // `taps` rows, the oldest input's first
  float* history;        // the last taps - 1 inputs, the oldest first
  uint32_t taps;
  size_t stride;  // from one row to the next, in both
};

// One token of one head of a Gated DeltaNet layer.
struct DeltaToken {
  float* state;  // [key channel][value channel]
  std::span<const float> query, key;
  float decay;
  float strength;
};

// One side of one position of a banded layer. It is stored twice: in a tile of the layer's own
// format, and with every band at the widest in a tile of the recent window.
struct BandedWrite {
  TileFormat format;
  Side side;
  uint32_t row;
  std::span<const float> harm;  // of each band
  std::byte* tile;
  std::byte* recent_tile;

  // A key's products must be right on average. Values are only averaged, and keep their length.
  [[nodiscard]] turboquant::Scale scale_kind() const {
    return side == Side::kKey ? turboquant::Scale::kUnbiased : turboquant::Scale::kNorm;
  }
};

// What a backend has to provide. Backend says what each does.
struct Kernels {
  void (*rotate_input)(const float* gains, std::span<float> values);
  void (*quantize)(std::span<const float> values, ActivationStrip* strips);
  void (*multiply)(const Matrix& matrix, Range panels, const Activations& input, float* out);
  void (*activate)(Activation activation, std::span<float> gate, const float* up);
  void (*convolve)(const Convolution& convolution, std::span<float> channels);
  void (*delta_rule)(const DeltaToken& token, std::span<float> value);
  void (*rotate)(const turboquant::Rotation& rotation, bool inverse, std::span<float> vector);
  void (*rotate_bands)(const uint8_t* order, bool inverse, std::span<float> vector);
  bool (*encode)(const TileFormat& format, Side side, uint32_t row, std::span<const float> vector,
                 std::byte* tile);
  bool (*encode_bands)(const BandedWrite& write, std::span<const float> vector);
  void (*attend)(const Segment& segment, std::span<const Query> queries, AttendScratch& scratch,
                 Partial* partials, float* sums);
};

// Every call of a kernel goes through here, where its preconditions are stated as assertions.
struct Backend {
  const char* name;
  Kernels kernels;
  bool has_avx2 = false;          // for backends/widened.hpp
  bool takes_half_slabs = false;  // tiles whose width is an odd multiple of 16

  [[nodiscard]] bool takes(const TileFormat& format) const {
    return format.is_valid() && (format.suits_kernels() || takes_half_slabs);
  }

  // As codecs/input_rotation.hpp defines it. Does nothing if there are no gains.
  void rotate_input(std::span<const float> gains, std::span<float> values) const {
    if (gains.empty()) return;
    THIMBLE_ASSERT(gains.size() == values.size() && values.size() % kRotatedChannels == 0);
    kernels.rotate_input(gains.data(), values);
  }

  // Rounds each strip of values to 8 bits.
  void quantize(std::span<const float> values, ActivationStrip* strips) const {
    THIMBLE_ASSERT(values.size() % kStripSize == 0);
    kernels.quantize(values, strips);
  }

  // Fills out[token * matrix.rows + row], for the rows of the given panels.
  void multiply(const Matrix& matrix, Range panels, const Activations& input, float* out) const {
    THIMBLE_ASSERT(panels.begin <= panels.end && panels.end <= matrix.panels());
    THIMBLE_ASSERT(matrix.columns % kStripSize == 0 && input.tokens > 0);
    THIMBLE_ASSERT(matrix.type == WeightType::kF16 ? input.values != nullptr
                                                   : input.strips != nullptr);
    kernels.multiply(matrix, panels, input, out);
  }

  // gate = activation(gate) * up, where a null `up` is 1.
  void activate(Activation activation, std::span<float> gate, const float* up) const {
    THIMBLE_ASSERT(gate.size() % kStripSize == 0);
    kernels.activate(activation, gate, up);
  }

  // Replaces one token's inputs by its outputs.
  void convolve(const Convolution& convolution, std::span<float> channels) const {
    THIMBLE_ASSERT(channels.size() % kStripSize == 0 && channels.size() <= convolution.stride);
    THIMBLE_ASSERT(convolution.taps >= 2);
    kernels.convolve(convolution, channels);
  }

  // Decays the state and moves what it holds for the key towards `value`. Then it replaces `value`
  // by what the state holds for the query.
  void delta_rule(const DeltaToken& token, std::span<float> value) const {
    THIMBLE_ASSERT(value.size() % kStripSize == 0 && token.query.size() == token.key.size());
    kernels.delta_rule(token, value);
  }

  void rotate(const turboquant::Rotation& rotation, bool inverse, std::span<float> vector) const {
    THIMBLE_ASSERT(vector.size() == rotation.size() &&
                   turboquant::is_supported_size(vector.size()));
    kernels.rotate(rotation, inverse, vector);
  }

  // Puts channel order[i] at place i and then mixes each band, or undoes that.
  void rotate_bands(const uint8_t* order, bool inverse, std::span<float> vector) const {
    THIMBLE_ASSERT(turboquant::is_vector_size(vector.size()) && vector.size() <= kMaxBandedSize);
    kernels.rotate_bands(order, inverse, vector);
  }

  // Writes one position of one side of a tile that is not banded. On a quantized side `vector` is
  // already rotated. False, with the tile unchanged, if it cannot be represented.
  bool encode(const TileFormat& format, Side side, uint32_t row, std::span<const float> vector,
              std::byte* tile) const {
    THIMBLE_ASSERT(takes(format) && vector.size() == format.head_size && row < kTileTokens);
    THIMBLE_ASSERT(!format.is_banded());
    return kernels.encode(format, side, row, vector, tile);
  }

  // The same for banded tiles, and a vector that is already mixed.
  [[nodiscard]] bool encode_bands(const BandedWrite& write, std::span<const float> vector) const {
    THIMBLE_ASSERT(takes(write.format) && write.format.is_banded() && write.row < kTileTokens);
    THIMBLE_ASSERT(vector.size() == write.format.head_size);
    THIMBLE_ASSERT(write.harm.size() == write.format.band_count());
    return kernels.encode_bands(write, vector);
  }

  // Fills partials[i], and head_size sums, for each query. A row that a query does not see has no
  // effect on it: later ones may hold anything, and hidden ones anything finite.
  void attend(const Segment& segment, std::span<const Query> queries, AttendScratch& scratch,
              Partial* partials, float* sums) const {
    THIMBLE_ASSERT(takes(segment.format) && segment.first_position % kTileTokens == 0);
    THIMBLE_ASSERT(!queries.empty() && queries.size() <= kMaxQueries);
    THIMBLE_ASSERT(segment.is_seen_in_order_by(queries));
    kernels.attend(segment, queries, scratch, partials, sums);
  }
};

// The backends in this build, from the slowest to the fastest. One may come in several variants,
// for optional instructions.
struct BackendEntry {
  const char* variant;
  const Backend* backend;
  bool (*runs_here)();
};
std::span<const BackendEntry> built_backends();

// The fastest that runs here of a backend's variants, or of all for "auto"; or a variant by its own
// name. Null if there is none.
const Backend* find_backend(std::string_view name);

}  // namespace thimble::core
