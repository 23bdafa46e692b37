// The input is a prefix file. It is attached, used and saved again.
#include "runtime/api/handles.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace thimble::testing {
namespace {

struct Scene {
  static ModelSpec spec() {
    ModelSpec small = spec_with(core::LayerKind::kConvolution);
    small.shape.heads = 1;
    return small;
  }
  static Options small_options() {
    Options small = options_for(48, "tq2");
    small.file_tokens = 512;
    return small;
  }

  core::Random random{1};
  std::unique_ptr<HostedModel> model = seeded_model(spec());
  Options options = small_options();
  std::vector<Token> prompt = random_tokens(40, random);
  HostedSession hosted{*model, options};
};

Scene& scene() {
  static Scene shared;
  return shared;
}

void mend_checksums(std::span<std::byte> file) {
  if (file.size() < sizeof(core::FileHeader)) return;
  const auto header = core::load<core::FileHeader>(file.data());
  const auto rest = file.subspan(sizeof header);
  if (header.metadata_bytes > rest.size()) return;
  core::store(file.data(), core::make_header(core::kPrefixFile, rest.first(header.metadata_bytes),
                                             header.data_bytes));

  const core::CacheIdentity& identity = core::unwrap(scene().hosted.pool.get())->engine.identity;
  core::PrefixFile opened;
  if (!opened.open(file).ok() || opened.block_bytes != identity.format.block_bytes() ||
      opened.state_bytes != identity.state_bytes)
    return;
  const auto records = PrefixParts(file).records;
  for (uint32_t i = 0; i < records.size(); ++i) {
    // Spare flags choose which checksums are left wrong, so that refusals are reached too.
    const uint64_t flags = records[i].flags;
    core::BlockRecord block = records[i].block;
    if (block.index > 0 && block.index <= i && (flags & 2U) == 0)
      block.parent = records[block.index - 1].block.checksum;
    if ((flags & 4U) == 0) block.checksum = core::block_checksum(identity, block, opened.tiles, i);
    if ((flags & 8U) == 0) records[i] = core::StoredRecord::make(block, (flags & 1U) != 0);
  }
}

void exercise(std::span<const std::byte> input) {
  MemoryStorage storage;
  storage.content.assign(input.begin(), input.end());
  mend_checksums(storage.content);
  const HostedSession& hosted = scene().hosted;
  std::ignore = hosted.pool.attach(storage.content);
  Step step;
  require(hosted.session.start(scene().prompt, greedy(1)).ok());
  const Status status = hosted.session.run(step);
  require(status.ok() || status.status == THIMBLE_NON_FINITE);
  thimble_save_state state = THIMBLE_SAVE_RUNNING;
  const Status saved = hosted.pool.save(storage.callbacks(), hosted.session.get(), state);
  require(saved.ok() || saved.status == THIMBLE_BUFFER_TOO_SMALL);
  require(hosted.pool.attach(std::span<const std::byte>()).ok());
  hosted.pool.unpin();
  hosted.session.wipe();
  require(hosted.stats().blocks_in_use == 0);
}

}  // namespace
}  // namespace thimble::testing

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const auto& scene = thimble::testing::scene();
  thimble::testing::write_seed(
      "prefix", thimble::testing::prefix_of(*scene.model, scene.options, scene.prompt));
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  thimble::testing::exercise(std::as_bytes(std::span(data, size)));
  return 0;
}
// NOLINTEND(readability-identifier-naming)
