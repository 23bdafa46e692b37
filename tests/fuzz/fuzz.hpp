// What the fuzz targets share. Those whose input has checksums mend them, to get past them.
#pragma once

#include "runtime/base/container.hpp"
#include "tests/support/storage.hpp"

namespace thimble::testing {

// Writes a first input into the folder that THIMBLE_FUZZ_SEEDS names, if it is set.
inline void write_seed(const char* name, std::span<const std::byte> bytes) {
  if (const auto folder = tools::environment("THIMBLE_FUZZ_SEEDS")) {
    testing::put_file(Path(*folder) / name,
                      {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
}

inline void write_seed(const char* name, const std::string& text) {
  write_seed(name, std::as_bytes(std::span(text)));
}

// A file whose metadata is `input`, under a header that matches it.
inline std::vector<std::byte> file_around(const core::FileKind& kind,
                                          std::span<const std::byte> input,
                                          std::span<const std::byte> weights) {
  const size_t padded = core::round_up(input.size(), core::kFileAlignment);
  std::vector<std::byte> file(sizeof(core::FileHeader) + padded + weights.size());
  const auto metadata = std::span(file).subspan(sizeof(core::FileHeader), padded);
  std::ranges::copy(input, metadata.begin());
  std::ranges::copy(weights, metadata.end());
  core::store(file.data(), core::make_header(kind, metadata, weights.size()));
  return file;
}

// An importer may refuse its input, with a message. Any other outcome has to be a model that opens.
template <typename Import>
void import_and_write(Import read) {
  try {
    write_model(*read(), core::WeightType::kF16);
  } catch (const tools::Failure& failure) {
    if (failure.status == THIMBLE_DAMAGED) __builtin_trap();
  }
}

inline void require(bool condition) {
  if (!condition) __builtin_trap();
}

}  // namespace thimble::testing
