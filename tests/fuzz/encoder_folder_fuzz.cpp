// The input takes the place of one file of an encoder's folder: its first byte picks the fixture,
// its second the file, and the rest is that file. If the folder is packed, a text is tokenized.
#include <fstream>

#include "tests/fuzz/fuzz.hpp"
#include "tests/support/encoders.hpp"

namespace thimble::testing {
namespace {

// Not BERT's, whose normaliser takes ten times as long to work out, and has no table to parse.
constexpr std::array kEncoderFixtures = {"xlmr_embedder", "xlmr_reranker"};
constexpr std::array kEncoderFiles = {"config.json", "tokenizer.json", "modules.json",
                                      "1_Pooling/config.json"};

void write_encoder_seeds() {
  for (size_t fixture = 0; fixture < kEncoderFixtures.size(); ++fixture) {
    for (size_t file = 0; file < kEncoderFiles.size(); ++file) {
      const Path path = fixture_path(kEncoderFixtures[fixture]) / kEncoderFiles[file];
      if (!std::filesystem::exists(path)) continue;
      const std::string choice = {static_cast<char>(fixture), static_cast<char>(file)};
      write_seed(tools::join(kEncoderFixtures[fixture], '-', file).c_str(),
                 choice + tools::read_bytes(path));
    }
  }
}

void pack_with_file(std::span<const uint8_t> input) {
  if (input.size() < 2) return;
  const TempFolder folder;
  std::filesystem::copy(fixture_path(kEncoderFixtures[input[0] % kEncoderFixtures.size()]),
                        folder / "", std::filesystem::copy_options::recursive);
  std::ofstream(folder / kEncoderFiles[input[1] % kEncoderFiles.size()], std::ios::binary)
      .write(reinterpret_cast<const char*>(input.data()) + 2, std::ssize(input) - 2);
  try {
    const HostedEncoder encoder(tools::pack_encoder(folder / "", "x", core::WeightType::kF16), "x");
    std::ignore = encoder.tokenize(encoder.arena({}), "The ﬁrst cafe\xCC\x81,\t½ ☃");
  } catch (const tools::Failure& failure) {
    // An importer may refuse its input, but may not write a file that the core takes for damaged.
    require(failure.status != THIMBLE_DAMAGED);
  }
}

}  // namespace
}  // namespace thimble::testing

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  thimble::testing::write_encoder_seeds();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  thimble::testing::pack_with_file({data, size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
