// The definition of the arithmetic, as hashes. If one has to change, raise kArithmeticId with it:
// otherwise blocks that were stored under the old definition would still validate.
#include <doctest/doctest.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "codecs/checksum.hpp"
#include "tests/support/storage.hpp"
#include "tools/util/format.hpp"

namespace thimble::testing {
namespace {

constexpr uint32_t kGoldenArithmeticId = 1;

struct Golden {
  const char* kv;
  const char* layers;
  core::WeightType weights;
  uint32_t head_size;
  const char* hashes;  // of the KV bytes and states, and of the logits
  core::LayerKind kind = core::LayerKind::kAttention;
};

constexpr Golden kGolden[] = {
    {"tq4", "", core::WeightType::kQ8, 64, "b0b85d26cb3a77ab d10af3930cfcbe12"},
    {"k2v3", "last=k3v2", core::WeightType::kQ4, 128, "cd99cf47e0c6a152 73ceb3ea7164a184"},
    {"k5v6", "last=k6v5", core::WeightType::kF16, 64, "ac97b9199462658d 1efd1503c8bfc8c1"},
    {"tq8", "last=f16", core::WeightType::kQ8, 256, "823d97a6d64ef1b9 35d00b3aba047f17"},
    {"tq4", "", core::WeightType::kQ5, 64, "c91f930a3f52290e d1dee26b3cc056df",
     core::LayerKind::kWindow},
    {"tq4", "", core::WeightType::kQ6, 64, "1504463d40e1e46f d45ae7a1caa9505b",
     core::LayerKind::kDelta},
    {"tq4", "", core::WeightType::kQ8, 64, "49a245cfa2a893f1 79d9b1548d67e078",
     core::LayerKind::kConvolution},
    {"3.5", "", core::WeightType::kQ8, 64, "cb176405f4468943 1c0a78953a6ac3c7"},
    {"4.5", "last=tq3", core::WeightType::kQ8, 256, "d3135572720d2b6b ea6806a184bbcaa7"},
    {"6", "", core::WeightType::kQ8, 128, "d828a03ebdea1ace 67761c3b5da203b0",
     core::LayerKind::kWindow},
};

class FlushToZero {
 public:
  explicit FlushToZero(bool on) : saved_(control()) {
    set_control(on ? saved_ | kFlushBits : saved_);
  }
  FlushToZero(const FlushToZero&) = delete;
  FlushToZero& operator=(const FlushToZero&) = delete;
  ~FlushToZero() { set_control(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlushBits = 0x8040;  // results, and operands too
  static uint64_t control() { return _mm_getcsr(); }
  static void set_control(uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushBits = 1U << 24U;
  static uint64_t control() {
    uint64_t bits = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_control(uint64_t bits) { __asm__ volatile("msr fpcr, %0" : : "r"(bits)); }
#else
#error "say how this processor flushes subnormals"
#endif

  uint64_t saved_;
};

// Some of its values are made tiny and some scores far apart, so that subnormals would arise.
std::unique_ptr<HostedModel> golden_model(const Golden& golden) {
  ModelSpec spec =
      golden.kind == core::LayerKind::kAttention ? ModelSpec() : spec_with(golden.kind);
  if (std::isdigit(golden.kv[0]) != 0) spec = with_bands(spec);
  spec.shape.sizes = core::in_every_layer({1, golden.head_size, 32});
  spec.features = {
      .qkv_bias = !spec.shape.gated_attention, .output_bias = true, .head_norms = true};
  const auto draft = seeded_draft(spec);
  schema::LayerT& layer = *draft->model.layers[0];
  for (size_t i = 0; i < 8; ++i) layer.attention_norm[i] = 1e-12F;
  for (size_t i = 0; i < 8 && !layer.key_norm.empty(); ++i) layer.key_norm[i] = 1e-12F;
  for (float& weight : layer.ffn_norm) weight *= 1e-11F;
  for (float& weight : draft->model.layers[1]->query_norm) weight *= 30;
  return open_bytes(write_model(*draft, golden.weights));
}

}  // namespace

// The codes are seeded, so that this holds what a stored file means, whatever `pack` comes to
// choose.
TEST_CASE("rotated weights of every width have the golden hash") {
  ModelSpec spec{.is_rotated = true};
  spec.shape.hidden_size = 64;
  spec.shape.sizes = core::in_every_layer({1, 64, 128});
  const auto draft = seeded_draft(spec);
  const TempFolder folder;
  tools::ModelWriter writer(*draft, std::nullopt, folder / "model");
  core::Random random(1);
  std::vector<float> gains;
  writer.replace_weights([&](size_t index) {
    using enum core::WeightType;
    const core::Matrix layout =
        draft->matrices[index].layout(std::array{kRow3, kRow4, kRow5, kRow6}[index % 4]);
    std::vector<std::byte> bytes(static_cast<size_t>(layout.bytes()));
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random.next());
    for (size_t at = layout.row_scales_offset(0); at < bytes.size(); at += 2)
      bytes[at + 1] = std::byte{0x20};
    gains = gains_of(*draft, index);
    return tools::LoadedMatrix{layout, bytes, gains};
  });
  const auto model = writer.open();
  const auto tokens = random_tokens(40, random);
  for (const char* backend : runnable_backends()) {
    for (const bool flush : {false, !kSanitized}) {
      Options options = options_for(40, "f16");
      options.backend = backend;
      const FlushToZero mode(flush);
      const std::vector<float> logits = all_logits(*model, options, tokens);
      CHECK(tools::hex(core::checksum(std::as_bytes(std::span(logits))), 16) == "808c1952eb8e366a");
    }
  }
}

TEST_CASE("KV bytes and logits have the golden hashes, also with flush-to-zero") {
  CHECK(core::kArithmeticId == kGoldenArithmeticId);
  core::Random random(1);
  const auto tokens = random_tokens(270, random);
  for (const Golden& golden : kGolden) {
    const auto model = golden_model(golden);
    for (const char* backend : runnable_backends()) {
      for (const bool flush : {false, true}) {
        if (flush && kSanitized) continue;
        Options options = options_for(300, golden.kv);
        options.kv_layers = golden.layers;
        options.backend = backend;
        const FlushToZero mode(flush);
        const volatile float smallest_normal = 0x1p-126F;
        const volatile float half = smallest_normal / 2;
        REQUIRE((std::bit_cast<uint32_t>(float{half}) == 0) == flush);

        std::vector<std::byte> file = prefix_of(*model, options, tokens);
        const PrefixParts parts(file);
        const std::vector<float> logits = all_logits(*model, options, tokens);
        INFO(std::string(backend) << ", flush " << flush);
        CHECK(tools::hex(core::checksum({parts.tiles.data(), file.data() + file.size()}), 16) +
                  ' ' + tools::hex(core::checksum(std::as_bytes(std::span(logits))), 16) ==
              std::string(golden.hashes));
      }
    }
  }
}

}  // namespace thimble::testing
