// Holds every backend to the scalar one, bit for bit. Buffers have their exact sizes, so that the
// address sanitizer sees any overrun.
#include <doctest/doctest.h>

#include <memory>

#include "backends/head_codec.hpp"
#include "backends/scalar/scalar.hpp"
#include "codecs/half.hpp"
#include "tests/support/seeded.hpp"

namespace thimble::core {
namespace {

using namespace testing;  // NOLINT(google-build-using-namespace)
using Floats = std::vector<float>;
using Bytes = std::vector<std::byte>;

constexpr std::array<uint8_t, 7> kAllWidths = {2, 3, 4, 5, 6, 8, 16};
constexpr std::array<uint32_t, 4> kHeadSizes = {64, 128, 256, 512};
constexpr std::array<uint32_t, 3> kBandedSizes = {64, 128, 256};

template <typename Compute>
void check_backends_agree(Compute compute) {
  const auto expected = compute(scalar::kBackend);
  for (const char* name : runnable_backends()) {
    const auto found = compute(*find_backend(name));
    INFO(std::string(name));
    CHECK(std::ranges::equal(std::as_bytes(std::span(found)), std::as_bytes(std::span(expected))));
  }
}

// The fills that give the largest levels of either sign, and random ones.
std::byte code_byte(int kind, Random& random) {
  return static_cast<std::byte>(
      kind < 3 ? std::array{0xFFU, 0x80U, 0x77U}[static_cast<size_t>(kind)] : below(256, random));
}

// Tiles of any codes, and queries against them.
struct AttentionCase {
  AttentionCase(TileFormat format, uint32_t count, uint32_t first_visible, int kind, Random& random)
      : size(format.head_size),
        phases(normals(size * kSegmentTiles, random, 0.5F)),
        values(normals(size * count, random, 0.2F)),
        centres(normals(size * count, random, 0.2F)),
        codes(size * count) {
    segment = {format, below(3, random) * 5 * kTileTokens, {}, phases.data()};
    segment.opening = 1 + below(2, random) * below(300, random);
    const uint32_t hidden = below(2, random) * below(std::min(first_visible, 64U), random);
    const int limit = static_cast<int>(query_limit(format.widths.key));
    for (uint32_t q = 0; q < count; ++q) {
      Query query{&values[q * size],
                  &codes[q * size],
                  kind < 3 ? 1e-5F : 1e-3F,
                  0,
                  &centres[q * size],
                  normal(random),
                  segment.first_position + first_visible + q / 2,
                  hidden == 0 ? 0 : segment.first_position + hidden + q / 2};
      for (size_t i = 0; i < size; ++i) {
        const int code =
            kind < 3 ? limit * (q % 2 == 0 ? 1 : -1)
                     : static_cast<int>(below(2 * static_cast<size_t>(limit) + 1, random)) - limit;
        codes[q * size + i] = static_cast<int8_t>(code);
        query.code_sum += code;
      }
      queries.push_back(query);
    }
    tiles.resize(ceil_div(segment.visible(queries.back()), kTileTokens), Bytes(format.bytes()));
    for (size_t t = 0; t < tiles.size(); ++t) {
      for (const Side side : {Side::kKey, Side::kValue}) fill(tiles[t], side, kind, random);
      segment.tiles[t] = tiles[t].data();
    }
  }

  void fill(Bytes& tile, Side side, int kind, Random& random) const {
    if (segment.format.is_banded()) {
      for (std::byte& byte : tile) byte = code_byte(kind, random);
      for (std::byte& scale : std::span(tile).first(kLineBytes)) {
        scale = static_cast<std::byte>(kind < 3 ? 5 : 3 + below(8, random));
      }
      return;
    }
    const unsigned bits = segment.format.widths.of(side);
    const auto part = std::span(tile).subspan(segment.format.offset(side), side_bytes(size, bits));
    for (std::byte& byte : part) byte = code_byte(kind, random);
    for (size_t at = 0; at < (bits == kF16Bits ? part.size() : kTileScaleBytes); at += 2) {
      const float scale = kind < 3 ? 0.02F : static_cast<float>(0.01 + 0.03 * random.uniform());
      store(&part[at], bits == kF16Bits ? to_f16(static_cast<float>(random.uniform() * 4 - 2))
                                        : to_bf16(scale));
    }
  }

  // The sums of each query, and then its three numbers.
  [[nodiscard]] Floats attend(const Backend& backend) const {
    const auto scratch = std::make_unique<AttendScratch>();
    std::vector<Partial> partials(queries.size());
    Floats out(size * queries.size());
    backend.attend(segment, queries, *scratch, partials.data(), out.data());
    for (const Partial& p : partials) out.insert(out.end(), {p.max, p.sum, p.first_score});
    return out;
  }

  // The first query's normalised weight of each position, in double and from decoded rows.
  [[nodiscard]] std::vector<double> plain_weights() const {
    const Query& query = queries[0];
    const bool dense = segment.format.widths.key == kF16Bits;
    std::vector<double> weights(tiles.size() * kTileTokens);
    Floats row(size);
    double total = 0;
    for (size_t t = segment.hidden(query); t < segment.visible(query); ++t) {
      read_row(segment.format, Side::kKey, t % kTileTokens, segment.tiles[t / kTileTokens], row);
      float score = 0;
      for (size_t i = 0; i < size; ++i) {
        score +=
            row[i] * (dense ? query.values[i] : static_cast<float>(query.codes[i]) * query.scale);
        if (!dense && segment.first_position + t >= segment.opening)
          score += query.centre[i] * phases[t / kTileTokens * size + i];
      }
      if (!dense && segment.first_position + t < segment.opening) score += query.first_offset;
      weights[t] = std::exp2(static_cast<double>(score));
      total += weights[t];
    }
    for (double& weight : weights) weight /= total;
    return weights;
  }

  // How far a kernel may be from each of those weights. With quantized values it rounds a weight
  // times its row's scale, to 1/127 of the largest in the tile.
  [[nodiscard]] std::vector<double> slack_of(const std::vector<double>& weights) const {
    const bool is_rounded = segment.format.widths.value != kF16Bits;
    const double float_error = is_rounded ? 1e-4 : 1e-5;
    const auto scale_of = [&](size_t t) {
      return static_cast<double>(read_scale(segment.format, Side::kValue, t % kTileTokens,
                                            segment.tiles[t / kTileTokens]));
    };
    std::vector<double> slack(weights.size());
    for (size_t t = segment.hidden(queries[0]); t < segment.visible(queries[0]); ++t) {
      slack[t] = weights[t] * float_error;
      if (!is_rounded) continue;
      const size_t first = t - t % kTileTokens;
      double largest = 0;
      for (size_t other = first; other < first + kTileTokens; ++other) {
        largest = std::max(largest, weights[other] * scale_of(other));
      }
      slack[t] += std::min(weights[t], largest / 127 / 2 / scale_of(t));
    }
    return slack;
  }

  // The weighted sum of the decoded values. With `magnitudes`, nothing cancels.
  [[nodiscard]] std::vector<double> sum_values(const std::vector<double>& weights,
                                               bool magnitudes) const {
    std::vector<double> out(size);
    Floats row(size);
    for (size_t t = 0; t < weights.size(); ++t) {
      read_row(segment.format, Side::kValue, t % kTileTokens, segment.tiles[t / kTileTokens], row);
      for (size_t i = 0; i < size; ++i)
        out[i] += weights[t] * static_cast<double>(magnitudes ? std::fabs(row[i]) : row[i]);
    }
    return out;
  }

  size_t size;
  Floats phases, values, centres;
  std::vector<int8_t> codes;
  std::vector<Bytes> tiles;
  std::vector<Query> queries;
  Segment segment;
};

}  // namespace

TEST_CASE("the rotation of an input agrees, and is the Hadamard matrix times the gains") {
  Random random(1);
  for (const size_t size : {kRotatedChannels, 3 * kRotatedChannels}) {
    const Floats gains = normals(size, random);
    const Floats input = normals(size, random);
    const auto rotate = [&](const Backend& backend) {
      Floats values = input;
      backend.rotate_input(gains, values);
      return values;
    };
    check_backends_agree(rotate);

    const Floats found = rotate(scalar::kBackend);
    for (size_t i = 0; i < size; ++i) {
      const size_t first = i / kRotatedChannels * kRotatedChannels;
      float expected = 0;
      for (size_t j = 0; j < kRotatedChannels; ++j) {
        const float term = gains[first + j] * input[first + j];
        expected += std::popcount((i - first) & j) % 2 == 0 ? term : -term;
      }
      CHECK(std::fabs(found[i] - expected) < 1e-4F);
    }
  }
}

TEST_CASE("matrix products agree, on any sub-range and on extreme codes") {
  Random random(1);
  for (int round = 0; round < 240 * test_scale(); ++round) {
    const int kind = round % 5;
    Matrix matrix{nullptr, kWeightTypes[static_cast<size_t>(round) % kWeightTypes.size()],
                  pick(std::array{1U, 15U, 16U, 17U, 50U, 170U, 128U}, random),
                  32 * (1 + below(3, random))};
    const uint32_t tokens = pick(std::array{1U, 2U, 4U, 5U, 17U, 23U, 32U, 33U, 65U}, random);
    Bytes data(static_cast<size_t>(matrix.bytes()));
    for (std::byte& byte : data) byte = code_byte(kind, random);
    for (size_t at = matrix.row_scales_offset(0); at < data.size(); at += 2) {
      store(&data[at], to_f16(normal(random) * 0.01F));
    }
    for (size_t strip = 0; strip < matrix.row_scales_offset(0);
         strip += weight_strip_bytes(matrix.type)) {
      const size_t halves = matrix.type == WeightType::kF16 ? weight_strip_bytes(matrix.type)
                                                            : weight_header_bytes(matrix.type);
      for (size_t at = 0; at < halves; at += 2)
        store(&data[strip + at], to_f16(normal(random) * 0.01F));
    }
    matrix.data = data.data();
    Floats input = normals(size_t{tokens} * matrix.columns, random);
    if (kind < 3) std::ranges::fill(input, round / 60 % 2 == 0 ? 1.0F : -1.0F);
    const uint32_t cut = below(matrix.panels() + 1, random);

    const auto multiply = [&](const Backend& backend) {
      std::vector<ActivationStrip> strips(input.size() / kStripSize);
      backend.quantize(input, strips.data());
      Floats out(size_t{tokens} * matrix.rows);
      for (const Range panels : {Range{cut, matrix.panels()}, Range{0, cut}}) {
        backend.multiply(matrix, panels, {input.data(), strips.data(), tokens}, out.data());
      }
      return out;
    };
    check_backends_agree(multiply);

    Floats row(matrix.columns);
    unpack_row(matrix, matrix.rows - 1, row);
    const auto last = std::span(input).last(matrix.columns);
    CHECK(std::fabs(multiply(scalar::kBackend).back() - dot(row, last)) <=
          0.004F * std::sqrt(dot(row, row) * dot(last, last)));
  }
}

TEST_CASE("quantizing and the activations agree, from tiny values to huge ones") {
  Random random(2);
  for (const float scale : {0.0F, 1e-41F, 1e-20F, 1e-12F, 1e-3F, 1.0F, 40.0F, 1e15F}) {
    const Floats values = normals(size_t{11} * kStripSize, random, scale);
    const Floats up = normals(values.size(), random);
    check_backends_agree([&](const Backend& backend) {
      std::vector<ActivationStrip> strips(11);
      Floats spoilt = values;
      spoilt[40] = -std::numeric_limits<float>::infinity();
      backend.quantize(spoilt, strips.data());
      return strips;
    });
    const auto check_activation = [&](Activation activation, const float* factors, auto plain) {
      check_backends_agree([&](const Backend& backend) {
        Floats gate = values;
        backend.activate(activation, gate, factors);
        const double expected = plain(static_cast<double>(values[0])) *
                                (factors == nullptr ? 1 : static_cast<double>(up[0]));
        CHECK(static_cast<double>(gate[0]) ==
              doctest::Approx(expected).scale(static_cast<double>(scale) + 1));
        return gate;
      });
    };
    for (const float* factors : {up.data(), static_cast<const float*>(nullptr)}) {
      check_activation(kSilu, factors, [](double x) { return x / (1 + std::exp(-x)); });
      check_activation(kGelu, factors, [](double x) {
        return x / 2 *
               (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
      });
    }
  }
}

TEST_CASE("convolutions agree, and weigh the last few inputs") {
  constexpr size_t kChannels = 96;
  for (const uint32_t taps : {2U, 3U, 4U}) {
    check_backends_agree([&](const Backend& backend) {
      Random random(taps);
      const Floats weights = normals(taps * kChannels, random);
      const Floats inputs = normals(6 * kChannels, random);
      Floats history((taps - 1) * kChannels);
      Floats out = inputs;
      for (size_t at = 0; at < out.size(); at += kChannels) {
        backend.convolve({&weights[32], &history[32], taps, kChannels},
                         std::span(out).subspan(at + 32, 64));
        backend.convolve({weights.data(), history.data(), taps, kChannels},
                         std::span(out).subspan(at, 32));
      }
      float expected = 0;
      for (size_t back = 0; back < taps; ++back) {
        expected += weights.rbegin()[static_cast<ptrdiff_t>(back * kChannels)] *
                    inputs.rbegin()[static_cast<ptrdiff_t>(back * kChannels)];
      }
      CHECK(std::fabs(out.back() - expected) < 1e-5F);
      return out;
    });
  }
}

TEST_CASE("the delta rule agrees, recalls what it stored, and decays to an exact zero") {
  for (const auto& sizes : {std::pair<size_t, size_t>(32, 32), {128, 128}, {64, 96}}) {
    const size_t key_size = sizes.first;
    const size_t value_size = sizes.second;
    check_backends_agree([&](const Backend& backend) {
      Random random(key_size);
      Floats state(key_size * value_size);
      Floats all;
      for (int token = 0; token < 6; ++token) {
        Floats key = normals(key_size, random);
        const float length = std::sqrt(dot(key, key));
        for (float& x : key) x /= length;
        const Floats stored = normals(value_size, random);
        Floats value = stored;
        const bool recall = token == 5;
        const Floats query = recall ? key : normals(key_size, random);
        backend.delta_rule({state.data(), query, key, 0.9F, recall ? 1 : 0.4F}, value);
        if (recall) CHECK(std::fabs(value.back() - stored.back()) < 1e-5F);
        all.insert(all.end(), value.begin(), value.end());
      }
      all.insert(all.end(), state.begin(), state.end());
      const Floats none(key_size);
      Floats value(value_size);
      for (int token = 0; token < 3; ++token)
        backend.delta_rule({state.data(), none, none, 1e-5F, 0}, value);
      CHECK(max_abs(state) == 0);
      return all;
    });
  }
}

TEST_CASE("rotating and encoding agree, and a value that is not finite leaves the tile alone") {
  Random random(3);
  for (const uint32_t size : kHeadSizes) {
    const auto rotation = turboquant::Rotation::make(size, size).value_or(turboquant::Rotation());
    for (const uint8_t bits : kAllWidths) {
      const TileFormat format{size, {bits, bits}};
      const uint64_t seed = random.next();
      check_backends_agree([&](const Backend& backend) {
        Random rows(seed);
        Bytes tile(format.bytes());
        bool all_fit = true;
        for (uint32_t row = 0; row < 2 * kTileTokens; ++row) {
          Floats vector =
              normals(size, rows, pick(std::array{1.0F, 1.0F, 1e-5F, 1e-8F, 300.0F, 0.0F}, rows));
          if (row % 3 > 0) backend.rotate(rotation, row % 3 == 2, vector);
          if (row % 7 == 0) vector[row] = 5000;
          all_fit &= backend.encode(format, row % 2 == 0 ? Side::kKey : Side::kValue, row / 2,
                                    vector, tile.data());
        }
        CHECK(all_fit);
        const Bytes before = tile;
        for (const float bad : {std::nanf(""), 1e30F}) {
          CHECK_FALSE(backend.encode(format, Side::kKey, 3, Floats(size, bad), tile.data()));
        }
        CHECK(tile == before);
        return tile;
      });
    }
  }
}

TEST_CASE("heads of 32 channels are encoded as halves alike") {
  const TileFormat format{32};
  CHECK(format.suits_kernels());
  check_backends_agree([&](const Backend& backend) {
    Random random(7);
    Bytes tile(format.bytes());
    Floats read(format.head_size);
    for (uint32_t i = 0; i < 2 * kTileTokens; ++i) {
      const Side side = i % 2 == 0 ? Side::kKey : Side::kValue;
      Floats vector = normals(format.head_size, random);
      CHECK(backend.encode(format, side, i / 2, vector, tile.data()));
      read_row(format, side, i / 2, tile.data(), read);
      CHECK(std::ranges::equal(read, vector,
                               [](float a, float b) { return std::fabs(a - b) < 0.004F; }));
    }
    CHECK_FALSE(backend.encode(format, Side::kKey, 3, Floats(32, 1e30F), tile.data()));
    return tile;
  });
}

TEST_CASE("the sum of a query's codes holds where all 512 are the largest") {
  constexpr uint32_t kSize = 512;
  const auto rotation = turboquant::Rotation::make(kSize, 1).value_or(turboquant::Rotation());
  Floats query(kSize, 1);
  rotation.invert(query);
  const Floats zeros(kSize);
  const Floats ones(kSize, 1);
  const LayerCodec codec{&scalar::kBackend, &rotation, {kSize, {5, 5}}, {zeros, zeros, ones}};
  Floats values(kSize);
  Floats centre(kSize);
  std::vector<int8_t> codes(kSize);
  CHECK(codec.prepare(0, query.data(), {values.data(), centre.data(), codes.data()}).code_sum ==
        static_cast<int32_t>(kSize * query_limit(5)));
}

TEST_CASE("sorting and mixing bands agrees, and its inverse undoes it") {
  Random random(6);
  for (const uint32_t size : kBandedSizes) {
    std::vector<uint8_t> order(size);
    for (uint32_t i = 0; i < size; ++i) {
      order[i] = static_cast<uint8_t>(i);
      std::swap(order[i], order[below(i + 1, random)]);
    }
    const Floats input = normals(size, random);
    check_backends_agree([&](const Backend& backend) {
      Floats mixed = input;
      backend.rotate_bands(order.data(), false, mixed);
      Floats back = mixed;
      backend.rotate_bands(order.data(), true, back);
      CHECK(std::ranges::equal(back, input,
                               [](float a, float b) { return std::fabs(a - b) < 1e-5F; }));
      mixed.insert(mixed.end(), back.begin(), back.end());
      return mixed;
    });
  }
}

TEST_CASE(
    "encoding in bands agrees at any widths, and what is not finite leaves both tiles alone") {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    check_backends_agree([&](const Backend& backend) {
      Random random(seed);
      TileFormat format{kBandedSizes[static_cast<size_t>(seed) % kBandedSizes.size()],
                        kBandedWidths};
      const auto widest = static_cast<unsigned>(1 + seed / 3 % kWidestBand);
      Floats harm;
      for (size_t band = 0; band < format.band_count(); ++band) {
        format.bands.key.widen(band, 1 + below(widest, random));
        format.bands.value.widen(band, 1 + below(widest, random));
        harm.push_back(std::exp2(4 * normal(random)));
      }
      Bytes tile(format.bytes());
      Bytes recent(TileFormat::widest_bands(format.head_size).bytes());
      const auto encode = [&](uint32_t i, const Floats& vector) {
        const Side side = i % 2 == 0 ? Side::kKey : Side::kValue;
        return backend.encode_bands({format, side, i / 2, harm, tile.data(), recent.data()},
                                    vector);
      };
      bool all_fit = true;
      for (uint32_t i = 0; i < 2 * kTileTokens; ++i) {
        const float spread = pick(std::array{24.0F, 24.0F, 1.0F, 1e-8F, 1e9F, 0.0F}, random);
        Floats vector = normals(format.head_size, random, spread);
        if (i % 7 == 0) vector[i] = -5000;
        all_fit &= encode(i, vector);
      }
      CHECK(all_fit);
      const auto before = std::pair(tile, recent);
      for (const float bad : {std::nanf(""), 1e30F})
        CHECK_FALSE(encode(3, Floats(format.head_size, bad)));
      CHECK(std::pair(tile, recent) == before);
      tile.insert(tile.end(), recent.begin(), recent.end());
      return tile;
    });
  }
}

TEST_CASE(
    "attention agrees for every width or bands, head size and ragged length, and on extreme "
    "codes") {
  Random random(4);
  for (int round = 0; round < 7 * 5 * 5 * test_scale(); ++round) {
    TileFormat format{pick(kHeadSizes, random),
                      {kAllWidths[static_cast<size_t>(round % 7)],
                       kAllWidths[static_cast<size_t>((round + round / 35) % 7)]}};
    if (round / 35 % 5 == 4) format = TileFormat{32};
    if (round / 35 % 5 == 3) {
      format = TileFormat::widest_bands(pick(kBandedSizes, random));
      if (round % 7 > 0) format.bands = random_bands(format.head_size, random);
    }
    const uint32_t visible = pick(std::array{1U, 30U, 32U, 33U, 100U, 253U, 256U, 900U}, random);
    const AttentionCase test(format, 1 + below(kMaxQueries, random), visible, round % 5, random);
    CAPTURE(round);
    check_backends_agree([&](const Backend& backend) { return test.attend(backend); });

    const Floats out = test.attend(scalar::kBackend);
    const auto sum = static_cast<double>(out[test.size * test.queries.size() + 1]);
    const std::vector<double> weights = test.plain_weights();
    const std::vector<double> plain = test.sum_values(weights, false);
    const std::vector<double> slack = test.sum_values(test.slack_of(weights), true);
    size_t within = 0;
    for (size_t i = 0; i < plain.size(); ++i) {
      within += std::fabs(static_cast<double>(out[i]) / sum - plain[i]) <= slack[i] ? 1U : 0U;
    }
    CHECK(within == plain.size());
  }
}

TEST_CASE("rows that a query does not see have no effect on it, even as NaN") {
  Random random(5);
  for (const uint8_t bits : kAllWidths) {
    AttentionCase test({64, {bits, bits}}, 2, 40, 4, random);
    const Floats clean = test.attend(scalar::kBackend);
    for (const Side side : {Side::kKey, Side::kValue}) {
      std::byte* start = test.tiles[1].data() + test.segment.format.offset(side);
      for (size_t row = 8; row < kTileTokens; ++row) {
        store(start + (bits == kF16Bits ? f16_place(side, 64, row, 5) : 2 * row), uint16_t{0xFFFF});
      }
    }
    for (const char* name : runnable_backends())
      CHECK(same_bits(test.attend(*find_backend(name)), clean));
  }
}

TEST_CASE("auto is the last backend that runs, and an unknown name is none") {
  CHECK(find_backend("auto") == find_backend(runnable_backends().back()));
  CHECK(find_backend("abacus") == nullptr);
#if defined(__x86_64__)
  CHECK((find_backend("avx512") != nullptr) ==
        static_cast<bool>(__builtin_cpu_supports("avx512bw")));
  CHECK((find_backend("avx512-vbmi") != nullptr) ==
        (__builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vnni")));
  CHECK((find_backend("avx512-zen4") != nullptr) ==
        (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vbmi")));
  CHECK((find_backend("avx2") != nullptr) == static_cast<bool>(__builtin_cpu_supports("avx2")));
#endif
}

}  // namespace thimble::core
