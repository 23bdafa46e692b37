// What one core of the array runs: attention over TurboQuant tiles, with a running softmax.
//
// `V` is a set of vector operations: aie.hpp on the array, portable.hpp elsewhere. The array shapes
// everything here. It has no byte shuffle by index, so a tree of selects decodes. Its multiplier
// takes 4x4 int16 by 4x8 int8, so four queries go together, and a tile is decoded once for all. It
// has no scalar floats, no float maximum and no exact exp2, so floats are only moved by scalar
// code, and are compared and exponentiated as integers.
#pragma once

#include <bit>

#include "backends/xdna/array/protocol.hpp"
#include "codecs/slab.hpp"

namespace thimble::core::xdna {

// What a core keeps from one packet to the next.
struct CoreState {
  uint32_t row;
  uint32_t accepted;
  uint32_t tile_bytes;
  uint32_t lead_received;
  uint32_t tile_index, tile_received;
  TaskHead head;
  int8_t levels[kSlabLanes * kMaxHeadSize];  // decoded slabs, as right operands
  int32_t dots[kMatrixRows][kSlabLanes];
  float scores[kTaskQueries][kTileRows];
  float key_scales[kTileRows], value_scales[kTileRows];
  int16_t share_rows[kMatrixRows][kTileRows];
  int16_t shares[kTaskQueries * kTileRows];  // at operand_place
  float share_scales[kTaskQueries];          // what one unit of a query's shares stands for
  float decays[kTaskQueries];  // what the sums so far shrink by, when the maximum rises
  int8_t tile[kMaxTileBytes];
};
static_assert(sizeof(CoreState) == kStateBytes);

// A core cannot divide, so it looks a banded tile's scales up.
inline constexpr auto kBandScales = [] {
  std::array<float, 256> scales{};
  for (size_t byte = 0; byte < scales.size(); ++byte) {
    scales[byte] = from_scale_byte(static_cast<uint8_t>(byte));
  }
  return scales;
}();
static_assert(sizeof kBandScales == kTableBytes);

template <typename V>
class Kernel {
 public:
  Kernel(CoreState& state, Result& result) : state_(state), head_(state.head), result_(result) {}

  // Looks at a task's first packet, which must then be fed too. Returns how many more there are.
  uint32_t begin(const int8_t* packet, uint32_t row) {
    V::start();
    copy(packet, bytes_of(head_), sizeof(TaskShape));
    const TaskShape& shape = head_.shape;
    state_.row = row;
    state_.accepted = is_possible(shape) ? 1 : 0;
    state_.tile_bytes = static_cast<uint32_t>(format().bytes());
    state_.lead_received = state_.tile_index = state_.tile_received = 0;
    for (uint32_t at = 0; at < sizeof(Result); at += kLineBytes) {
      V::store_bytes(bytes_of(result_) + at, V::bytes(0));
    }
    V::store_floats(result_.max, V::floats(kNoScore));
    result_.design = kDesign;
    result_.serial = shape.serial;
    result_.refused = 1 - state_.accepted;
    return shape.packets > 0 ? shape.packets - 1 : 0;
  }

  void feed(const int8_t* packet) {
    if (state_.accepted == 0) return;
    uint32_t at = least(head_.shape.lead_bytes - state_.lead_received, kPacketBytes);
    if (state_.lead_received < sizeof(TaskHead)) {
      copy(packet, bytes_of(head_) + state_.lead_received,
           least(at, uint32_t{sizeof(TaskHead)} - state_.lead_received));
    }
    state_.lead_received += at;
    while (at < kPacketBytes && state_.tile_index < head_.shape.tiles) {
      const bool is_ours = state_.tile_index % kRows == state_.row;
      const uint32_t count = least(kPacketBytes - at, state_.tile_bytes - state_.tile_received);
      if (is_ours) copy(packet + at, state_.tile + state_.tile_received, count);
      at += count;
      state_.tile_received += count;
      if (state_.tile_received < state_.tile_bytes) return;
      if (is_ours) attend_tile();
      state_.tile_received = 0;
      ++state_.tile_index;
    }
  }

  // 2^x for x <= 0, to a relative 1e-4. It is exactly 1 at 0, and never below 2^-60.
  [[gnu::noinline]] static typename V::Floats exp2(typename V::Floats x) {
    const Ints floor = V::ints(ordered(std::bit_cast<int32_t>(-60.0F)));
    const Ints fixed =
        V::to_fixed(V::as_floats(ordered(V::max(ordered(V::as_ints(x)), floor))), 15);
    // For a fraction f, 2^f = 1 + f - f (1 - f) p(f). Shifted into a float's exponent and mantissa,
    // `fixed` is all of that but the last term.
    const Ints f = V::bit_and(fixed, V::ints(0x7FFF));
    Ints p = V::add(V::mul_q15(V::ints(443), f), V::ints(2148));
    p = V::add(V::mul_q15(p, f), V::ints(10059));
    const Ints bend = V::mul_q15(V::sub(f, V::mul_q15(f, f)), p);
    return V::as_floats(V::add(V::shift_left(V::sub(fixed, bend), 8), V::ints(127 << 23)));
  }

 private:
  using Bytes = typename V::Bytes;
  using Ints = typename V::Ints;
  using Floats = typename V::Floats;

  static constexpr float kNoScore = -1e30F;
  static constexpr uint32_t kHalves = kTileRows / kSlabLanes;

  static constexpr uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }
  template <typename T>
  static int8_t* bytes_of(T& object) {
    return reinterpret_cast<int8_t*>(&object);
  }

  static bool is_possible(const TaskShape& shape) {
    if (shape.head_size != 64 && shape.head_size != 128 && shape.head_size != 256) return false;
    const auto is_width = [](uint32_t bits) { return bits >= 2 && bits <= 8 && bits != 7; };
    const size_t bands = shape.head_size / kBandChannels;
    const bool has_bands = shape.key_bits == kBandedBits && shape.value_bits == kBandedBits &&
                           shape.bands.key.is_valid(bands) && shape.bands.value.is_valid(bands);
    return (has_bands || (is_width(shape.key_bits) && is_width(shape.value_bits))) &&
           shape.queries <= task_queries(shape.head_size) && shape.tiles <= kTaskTiles &&
           shape.lead_bytes % kLineBytes == 0 &&
           shape.lead_bytes >= offsetof(TaskHead, offsets) + shape.tiles * kLineBytes;
  }

  [[gnu::noinline]] static void copy(const int8_t* from, int8_t* to, uint32_t count) {
    for (uint32_t at = 0; at < count; at += kLineBytes) {
      V::store_bytes(to + at, V::load_bytes(from + at));
    }
  }

  // Turns a float's bits into an integer that sorts as the float does, and back.
  static constexpr int32_t ordered(int32_t bits) { return bits < 0 ? INT32_MIN - bits : bits; }
  static Ints ordered(Ints bits) {
    return V::choose(V::less(bits, V::ints(0)), V::sub(V::ints(INT32_MIN), bits), bits);
  }

  // The magnitude that a code's lowest `Depth` bits pick.
  template <unsigned Depth>
  [[gnu::always_inline]] static Bytes pick(const int8_t* magnitudes,
                                           const typename V::ByteMask* bits) {
    if constexpr (Depth == 0) {
      return V::bytes(*magnitudes);
    } else {
      return V::choose(bits[Depth - 1], pick<Depth - 1>(magnitudes + (1U << (Depth - 1)), bits),
                       pick<Depth - 1>(magnitudes, bits));
    }
  }

  // Each bit is tested where it lies in its plane, so no code is ever put together.
  template <unsigned Bits>
  static Bytes decode_quad(const int8_t* slab, const int8_t* magnitudes, uint32_t quad) {
    if constexpr (Bits == 8) {
      return V::load_bytes(slab + quad * kLineBytes);
    } else {
      constexpr unsigned kLow = low_plane_bits(Bits);
      const PlaneField low = low_field(Bits, quad);
      const PlaneField high = high_field(Bits, quad);
      const Bytes low_line = V::load_bytes(slab + low.offset);
      const Bytes high_line = V::load_bytes(slab + high.offset);
      typename V::ByteMask bits[Bits];
      for (unsigned i = 0; i < kLow; ++i) bits[i] = V::has_bit(low_line, low.shift + i);
      for (unsigned i = kLow; i < Bits; ++i) bits[i] = V::has_bit(high_line, high.shift + i - kLow);
      const Bytes magnitude = pick<Bits - 1>(magnitudes, bits);
      return V::choose(bits[Bits - 1], V::negate(magnitude), magnitude);
    }
  }

  // Some quads of consecutive slabs, counted from the first slab's first, and where they go.
  struct Quads {
    const int8_t* slabs;
    uint32_t first, count;
    int8_t* levels;
  };

  template <unsigned Bits>
  static void decode_as(const Quads& quads, const int8_t* magnitudes) {
    for (uint32_t i = 0; i < quads.count; ++i) {
      const uint32_t quad = quads.first + i;
      const int8_t* slab = quads.slabs + quad / kSlabQuads * slab_bytes(Bits);
      V::store_operands(quads.levels + i * kLineBytes,
                        decode_quad<Bits>(slab, magnitudes, quad % kSlabQuads));
    }
  }

  // Program memory is 16 KiB, so there is one copy of each tree.
  [[gnu::noinline]] static void decode(uint32_t bits, const Quads& quads,
                                       const int8_t* magnitudes) {
    switch (bits) {
      case 1: return decode_as<1>(quads, magnitudes);
      case 2: return decode_as<2>(quads, magnitudes);
      case 3: return decode_as<3>(quads, magnitudes);
      case 4: return decode_as<4>(quads, magnitudes);
      case 5: return decode_as<5>(quads, magnitudes);
      case 6: return decode_as<6>(quads, magnitudes);
      default: return decode_as<8>(quads, magnitudes);
    }
  }

  // Leaves four queries' products with the decoded slabs in `dots`.
  [[gnu::noinline]] void multiply(const int16_t* left, uint32_t terms) {
    typename V::Products products;
    for (size_t quad = 0; quad < terms / 4; ++quad) {
      V::accumulate(products, left + quad * 16, state_.levels + quad * kLineBytes);
    }
    V::store_products(state_.dots[0], products);
  }
  Floats dots(uint32_t query) const {
    return V::to_floats(V::load_ints(state_.dots[query % kMatrixRows]));
  }

  // Floats are multiplied in parts of bfloat16, which is a long sequence.
  [[gnu::noinline]] static Floats times(Floats a, Floats b) { return V::mul(a, b); }

  TileFormat format() const {
    const TaskShape& shape = head_.shape;
    const Widths widths{static_cast<uint8_t>(shape.key_bits),
                        static_cast<uint8_t>(shape.value_bits)};
    return {shape.head_size, widths, shape.bands};
  }
  bool is_banded() const { return head_.shape.key_bits == kBandedBits; }
  const int8_t* first_slab(Side side) const {
    return state_.tile + format().offset(side) + (is_banded() ? 0 : kTileScaleBytes);
  }
  // Of a whole side, or of one of its bands.
  uint32_t width(Side side, size_t band) const {
    return is_banded() ? head_.shape.bands.of(side).of(band) : format().widths.of(side);
  }
  const int8_t* book(Side side, uint32_t bits) const {
    if (is_banded()) return head_.magnitudes + (1U << (bits - 1));
    return head_.magnitudes + (side == Side::kKey ? 0 : sizeof head_.magnitudes / 2);
  }

  void read_scales(Side side, float* scales) const {
    if (is_banded()) {
      for (size_t row = 0; row < kTileRows; ++row) {
        scales[row] = kBandScales[static_cast<uint8_t>(state_.tile[band_scale_place(side, row)])];
      }
      return;
    }
    for (size_t row = 0; row < kTileRows; row += kSlabLanes) {
      V::store_floats(scales + row, V::load_bf16(state_.tile + format().offset(side) + row * 2));
    }
  }

  // Of sixteen rows. A band's slab has four quads for them, and a plain slab is all theirs.
  void decode_keys(uint32_t half) {
    const uint32_t size = head_.shape.head_size;
    const uint32_t channels = is_banded() ? kBandChannels : size;
    const uint32_t quads = channels / 4;
    const int8_t* slabs = first_slab(Side::kKey);
    for (uint32_t part = 0; part * channels < size; ++part) {
      const uint32_t bits = width(Side::kKey, part);
      decode(bits, {slabs, half * quads, quads, state_.levels + part * (quads * kLineBytes)},
             book(Side::kKey, bits));
      slabs += slab_bytes(bits);
    }
  }

  // The lanes of one half of this tile that are among the task's first `end` rows.
  typename V::LaneMask lanes_before(int32_t end, size_t half) const {
    const int32_t lanes =
        end - static_cast<int32_t>(size_t{state_.tile_index} * kTileRows + half * kSlabLanes);
    return V::first_lanes(lanes > 0 ? least(static_cast<uint32_t>(lanes), kSlabLanes) : 0);
  }

  void score(uint32_t half) {
    const TaskShape& shape = head_.shape;
    decode_keys(half);
    const Floats scales = V::load_floats(state_.key_scales + half * kSlabLanes);
    const auto opening = lanes_before(static_cast<int32_t>(shape.opening), half);
    for (uint32_t query = 0; query < shape.queries; ++query) {
      if (query % kMatrixRows == 0) {
        multiply(head_.codes + operand_place(shape.head_size, query, 0), shape.head_size);
      }
      const Ints offsets =
          V::choose(opening, V::as_ints(V::floats(head_.first_offsets[query])),
                    V::as_ints(V::floats(head_.offsets[state_.tile_index][query])));
      const Floats products = times(dots(query), times(scales, V::floats(head_.scales[query])));
      V::store_floats(state_.scores[query] + half * kSlabLanes,
                      V::add(products, V::as_floats(offsets)));
    }
  }

  // Moves a query's softmax on by one tile, and rounds its shares times the value scales to int16.
  void weigh(uint32_t query) {
    typename V::LaneMask seen[kHalves];
    Floats scores[kHalves];
    Ints top = V::ints(ordered(std::bit_cast<int32_t>(result_.max[query])));
    for (size_t half = 0; half < kHalves; ++half) {
      seen[half] = lanes_before(head_.visible[query], half);
      const Ints score = V::choose(
          seen[half], V::as_ints(V::load_floats(state_.scores[query] + half * kSlabLanes)),
          V::as_ints(V::floats(kNoScore)));
      scores[half] = V::as_floats(score);
      top = V::max(top, ordered(score));
    }
    const auto max = std::bit_cast<float>(ordered(V::largest(top)));
    const Floats decay = exp2(V::sub(V::floats(result_.max[query]), V::floats(max)));
    result_.max[query] = max;
    state_.decays[query] = std::bit_cast<float>(V::largest(V::as_ints(decay)));

    Floats total = times(V::load_floats(result_.totals[query]), decay);
    Floats opening_total = times(V::load_floats(result_.opening_totals[query]), decay);
    Ints scaled[kHalves];
    for (size_t half = 0; half < kHalves; ++half) {
      const Floats shares = exp2(V::sub(scores[half], V::floats(max)));
      const Floats scales = V::load_floats(state_.value_scales + half * kSlabLanes);
      const Ints seen_shares = V::choose(seen[half], V::as_ints(shares), V::ints(0));
      const auto opening = lanes_before(static_cast<int32_t>(head_.shape.opening), half);
      total = V::add(total, V::as_floats(seen_shares));
      opening_total =
          V::add(opening_total, V::as_floats(V::choose(opening, seen_shares, V::ints(0))));
      scaled[half] = V::choose(seen[half], V::as_ints(times(shares, scales)), V::ints(0));
    }
    V::store_floats(result_.totals[query], total);
    V::store_floats(result_.opening_totals[query], opening_total);

    // A power of two, which takes no division, brings the largest into [2^13, 2^14].
    const int32_t exponent =
        V::largest(V::max(V::max(scaled[0], scaled[1]), V::ints(14 << 23))) >> 23;
    state_.share_scales[query] = std::bit_cast<float>((exponent - 13) << 23);
    const Floats gain = V::as_floats(V::ints((254 + 13 - exponent) << 23));
    for (size_t half = 0; half < kHalves; ++half) {
      V::store_shorts(state_.share_rows[query % kMatrixRows] + half * kSlabLanes,
                      V::to_fixed(times(V::as_floats(scaled[half]), gain), 0));
    }
  }

  // The slab has been decoded.
  void add_values(size_t slab) {
    const TaskShape& shape = head_.shape;
    for (uint32_t query = 0; query < shape.queries; ++query) {
      if (query % kMatrixRows == 0) {
        multiply(state_.shares + operand_place(kTileRows, query, 0), kTileRows);
      }
      float* sums = result_.sums + size_t{query} * shape.head_size + slab * kSlabLanes;
      V::store_floats(sums, V::add(times(V::load_floats(sums), V::floats(state_.decays[query])),
                                   times(dots(query), V::floats(state_.share_scales[query]))));
    }
  }

  void attend_tile() {
    const TaskShape& shape = head_.shape;
    read_scales(Side::kKey, state_.key_scales);
    read_scales(Side::kValue, state_.value_scales);
    for (uint32_t half = 0; half < kHalves; ++half) score(half);
    for (uint32_t first = 0; first < shape.queries; first += kMatrixRows) {
      // Rows past the last query keep old shares, whose products are never read.
      for (uint32_t query = first; query < least(first + kMatrixRows, shape.queries); ++query) {
        weigh(query);
      }
      V::interleave_rows(state_.share_rows[0], state_.shares + operand_place(kTileRows, first, 0));
    }
    const int8_t* codes = first_slab(Side::kValue);
    for (size_t slab = 0; slab < shape.head_size / kSlabLanes; ++slab) {
      const uint32_t bits = width(Side::kValue, slab);
      decode(bits, {codes, 0, kSlabQuads, state_.levels}, book(Side::kValue, bits));
      add_values(slab);
      codes += slab_bytes(bits);
    }
  }

  CoreState& state_;
  TaskHead& head_;
  Result& result_;
};

}  // namespace thimble::core::xdna
