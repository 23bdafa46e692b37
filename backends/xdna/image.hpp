// The array image: the compiled design (a PDI) behind a header that says what it is.
// array/image.py writes it.
#pragma once

#include <array>
#include <vector>

#include "backends/xdna/system.hpp"

namespace thimble::core::xdna {

enum class Generation : uint8_t { kXdna1 = 1, kXdna2 = 2 };

struct ImageHeader {
  static constexpr std::array<char, 8> kMagic = {'T', 'H', 'I', 'M', 'X', 'D', 'N', 'A'};

  std::array<char, 8> magic;
  uint32_t design;  // kDesign
  uint32_t generation;
  uint32_t bytes, crc32;  // of the PDI
};

inline constexpr size_t kMaxImageBytes = size_t{4} << 20U;

// The same CRC as zlib's, which Python has built in.
uint32_t crc32(std::span<const std::byte> bytes);

// Reads xdna1.image or xdna2.image, and refuses any but a whole one of this design.
DeviceStatus read_image(System& system, const char* folder, Generation generation,
                        std::vector<std::byte>& pdi);

}  // namespace thimble::core::xdna
