// The shipped kernels, as C++. With `constant` gone, a function constant is a variable.
#include "metal_source.hpp"
#include "tests/metal/library.hpp"
#include "tests/metal/metal_stdlib.hpp"

namespace thimble::testing::msl {
namespace {

#define __METAL_VERSION__ 230  // NOLINT(bugprone-reserved-identifier)
#define kernel
#define constant
#define device
#define thread
#define threadgroup
#include "shipped_kernels.inc"

}  // namespace

const Library& shipped_library() {
  static const Library library = {
      kMetalSource,
      {compiled<encode_tiles>("encode_tiles"), compiled<encode_bands>("encode_bands"),
       compiled<prepare_queries>("prepare_queries"), compiled<attend_parts>("attend_parts"),
       compiled<merge_parts>("merge_parts"), compiled<multiply_panels>("multiply_panels"),
       compiled<normalise_rows>("normalise_rows"), compiled<turn_heads>("turn_heads"),
       compiled<rotate_inputs>("rotate_inputs")},
      {{"kHeadSize", &kHeadSize},
       {"kKeyBits", &kKeyBits},
       {"kValueBits", &kValueBits},
       {"kWeightType", &kWeightType},
       {"kTokens", &kTokens}}};
  return library;
}

}  // namespace thimble::testing::msl
