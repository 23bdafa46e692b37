// Whatever happens to a cached block, the output is that of a cold run.
#include <doctest/doctest.h>

#include <cstring>
#include <functional>

#include "codecs/checksum.hpp"
#include "runtime/kv/kv_widths.hpp"
#include "tests/support/storage.hpp"

namespace thimble::testing {
namespace {

struct Scene {
  core::Random random{1};
  std::unique_ptr<HostedModel> model = small_model();
  Options options = options_for(72, "tq2");
  std::vector<Token> prompt = random_tokens(67, random);
  Outcome cold = run_cold(*model, options, prompt, greedy(1));
  std::vector<std::byte> file = prefix_of(*model, options, std::span(prompt).first(66));
  HostedSession hosted{*model, options};

  static ModelSpec small_spec() {
    ModelSpec spec;
    spec.shape.heads = 1;
    return spec;
  }
  static std::unique_ptr<HostedModel> small_model() { return seeded_model(small_spec()); }

  struct Result {
    bool right;
    uint32_t reused;
    uint64_t refused;
  };

  // With a file, the arena is emptied first.
  Result ask(std::span<const std::byte> attached = {}) const {
    const uint64_t before = refused_in_all(hosted.stats());
    if (!attached.empty()) hosted.session.wipe();
    std::ignore = hosted.pool.attach(attached);
    const Outcome outcome = run(hosted.session, prompt, greedy(1));
    return {outcome.equals(cold), outcome.last.reused_tokens,
            refused_in_all(hosted.stats()) - before};
  }
};

constexpr int kFlips = kSanitized ? 200 : 10000;

}  // namespace

TEST_CASE("no flipped bit in a prefix file changes an output") {
  Scene scene;
  REQUIRE(scene.ask(scene.file).reused == 66);
  const auto head_bits =
      static_cast<size_t>(PrefixParts(scene.file).tiles.data() - scene.file.data()) * 8;
  int wrong = 0;
  int unnoticed = 0;
  for (int i = 0; i < kFlips; ++i) {
    const uint64_t bit = i % 2 == 0 ? scene.random.next() : below(head_bits, scene.random);
    flip_bit(scene.file, bit);
    const Scene::Result result = scene.ask(scene.file);
    flip_bit(scene.file, bit);
    wrong += result.right ? 0 : 1;
    // The 8 bytes of padding after the three records are never read.
    const uint64_t place = bit % (8 * scene.file.size());
    unnoticed += result.refused > 0 || (place >= head_bits - 64 && place < head_bits) ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(unnoticed == 0);
}

TEST_CASE("no flipped bit in a block in RAM changes an output") {
  Scene scene;
  int wrong = 0;
  int unnoticed = 0;
  for (int i = 0; i < kFlips; ++i) {
    if (i == 0 || i % 4 == 1) {
      scene.hosted.session.wipe();
      scene.hosted.prefill(scene.prompt);
    }
    if (i % 4 == 0) {
      // In a block's record, which is found by its checksum.
      const core::BlockRecord& record =
          PrefixParts(scene.file).records[below(2, scene.random)].block;
      const auto arena = scene.hosted.arena.bytes();
      auto* found =
          static_cast<std::byte*>(memmem(arena.data(), arena.size(), &record, sizeof record));
      REQUIRE(found != nullptr);
      flip_bit({found, sizeof record}, scene.random.next());
    } else {
      flip_bit(kv_memory(scene.hosted), scene.random.next());
    }
    const Scene::Result result = scene.ask();
    wrong += result.right ? 0 : 1;
    unnoticed += result.reused < 66 && (result.refused > 0 || i % 4 == 0) ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(unnoticed == 0);
}

TEST_CASE("swapped, stale, zeroed and 0xFF-filled blocks are refused, in a file and in RAM") {
  Scene scene;
  std::vector<Token> other_prompt = scene.prompt;
  other_prompt[0] ^= 1U;
  std::vector<std::byte> other =
      prefix_of(*scene.model, scene.options, std::span(other_prompt).first(66));
  // The file and the arena both have three blocks of two tiles.
  const auto tile = [](std::span<std::byte> tiles, size_t layer, size_t block) {
    return tiles.subspan((layer * 3 + block) * tiles.size() / 6, tiles.size() / 6);
  };
  const std::vector<std::function<void(std::span<std::byte>, size_t)>> faults = {
      [&](auto tiles, size_t layer) {
        std::ranges::swap_ranges(tile(tiles, layer, 1), tile(tiles, layer, 2));
      },
      [&](auto tiles, size_t layer) {
        std::ranges::copy(tile(PrefixParts(other).tiles, layer, 1), tile(tiles, layer, 1).begin());
      },
      [&](auto tiles, size_t layer) { std::ranges::fill(tile(tiles, layer, 1), std::byte{0}); },
      [&](auto tiles, size_t layer) { std::ranges::fill(tile(tiles, layer, 1), std::byte{0xFF}); }};
  for (const auto& fault : faults) {
    std::vector<std::byte> file = scene.file;
    scene.hosted.session.wipe();
    scene.ask();
    for (const size_t layer : {0U, 1U}) {
      fault(PrefixParts(file).tiles, layer);
      fault(kv_memory(scene.hosted), layer);
    }
    for (const Scene::Result& result : {scene.ask(), scene.ask(file)}) {
      CHECK(result.right);
      CHECK(result.reused == 32);
      CHECK(result.refused == 1);
    }
  }

  // A whole block, with its record, of the same tokens at the same place after another start.
  std::vector<std::byte> spliced = scene.file;
  for (const size_t layer : {0U, 1U}) faults[1](PrefixParts(spliced).tiles, layer);
  PrefixParts(spliced).records[1] = PrefixParts(other).records[1];
  const Scene::Result result = scene.ask(spliced);
  CHECK(result.right);
  CHECK(result.reused == 32);
}

TEST_CASE(
    "a file from other weights, RoPE, rotation, conditioning, widths or arithmetic misses, with "
    "the reason") {
  Scene scene;
  const auto check_refused = [&](const std::vector<std::byte>& file, thimble_refusal reason) {
    const uint64_t before = scene.hosted.stats().refused_blocks[reason];
    const Scene::Result result = scene.ask(file);
    CHECK(result.right);
    CHECK(result.reused == 0);
    CHECK(scene.hosted.stats().refused_blocks[reason] == before + 3);
    CHECK(scene.hosted.pool.attach(file).status == THIMBLE_MISMATCH);
  };
  const std::vector<std::function<void(tools::Draft&)>> changes = {
      [](auto& draft) {
        auto& reader = draft.matrices[1].reader.read_row;
        reader = [inner = reader](uint32_t row, std::span<float> values) {
          inner(row, values);
          if (row == 0) values[0] += 0.1F;
        };
      },
      [](auto& draft) { draft.model.rope_frequencies[1] *= 1.01F; },
      [](auto& draft) { ++draft.model.rotation_seed; },
      [](auto& draft) { draft.model.layers[0]->keys->gain[0] *= 2; }};
  for (const auto& change : changes) {
    const auto draft = seeded_draft(Scene::small_spec());
    change(*draft);
    std::vector<std::byte> file =
        prefix_of(*open_bytes(write_model(*draft)), scene.options, scene.prompt);
    check_refused(file, THIMBLE_REFUSAL_OTHER_MODEL);

    // Even under this model's header, its blocks chain to another fingerprint.
    std::copy(scene.file.data(),
              reinterpret_cast<std::byte*>(PrefixParts(scene.file).records.data()), file.begin());
    CHECK(scene.ask(file).reused == 0);
  }
  check_refused(prefix_of(*scene.model, options_for(72, "k2v3"), scene.prompt),
                THIMBLE_REFUSAL_OTHER_KV_FORMAT);

  const core::Model& inside = scene.model->inside();
  core::KvWidths widths;
  widths.layers.fill({2, 2});
  core::Layout no_bands;
  const auto head =
      core::PrefixHead::make({inside.identity, core::kArithmeticId + 1, 1, 64,
                              widths.format(inside, core::LayerKind::kAttention, no_bands)},
                             3, 0);
  std::ranges::copy(head.bytes(), scene.file.begin());
  check_refused(scene.file, THIMBLE_REFUSAL_OTHER_ARITHMETIC);
}

TEST_CASE("record flags and data that a later version adds to a prefix file are passed over") {
  Scene scene;
  const uint32_t reusable = scene.ask(scene.file).reused;
  REQUIRE(reusable > 0);
  std::vector<std::byte> file = scene.file;
  for (core::StoredRecord& record : PrefixParts(file).records) {
    record.flags |= 0x100U;
    record.checksum = core::checksum_of(record.block, core::checksum_of(record.flags));
  }
  file.resize(file.size() + 64, std::byte{7});
  core::Container parts;
  check(core::open_container(core::kPrefixFile, file, parts));
  core::store(file.data(),
              core::make_header(core::kPrefixFile, parts.metadata, parts.data.size() + 64));
  const Scene::Result result = scene.ask(file);
  CHECK(result.right);
  CHECK(result.reused == reusable);
}

TEST_CASE("after a file that is cut or is something else, the next reply equals a fresh one") {
  Scene scene;
  for (size_t size = 1; size < scene.file.size(); size += size < 200 ? 7 : 997) {
    const std::vector<std::byte> cut(scene.file.begin(),
                                     scene.file.begin() + static_cast<ptrdiff_t>(size));
    CHECK(scene.hosted.pool.attach(cut).status == THIMBLE_DAMAGED);
    const Scene::Result result = scene.ask(cut);
    CHECK(result.right);
    CHECK(result.refused == 1);
  }
  CHECK(scene.hosted.pool.attach(write_model(*seeded_draft())).status == THIMBLE_WRONG_FILE);
  CHECK(scene.ask().right);

  scene.options.file_tokens = 64;
  CHECK(HostedSession(*scene.model, scene.options).pool.attach(scene.file).needed == 96);
}

}  // namespace thimble::testing
