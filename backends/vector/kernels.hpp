// The float kernels of every vector backend. They are written once, in this folder, and compiled
// for each instruction set, in that set's namespace and with its `target` attribute.
//
// A set's vectors.hpp is included first. It defines these macros:
//
//   THIMBLE_VECTOR_SET       its namespace within thimble::core
//   THIMBLE_VECTOR           the attribute of its functions; THIMBLE_VECTOR_INLINE also inlines
//   them
//
// and, after including types.hpp, these operations. Float arithmetic in them must be IEEE's.
//
//   Floats                   kWidth floats, with + - * /
//   kVectorRegisters         how many there are
//   splat, load_floats, store_floats, to_floats, truncate
//   load_f16, load_bf16      kWidth of them; kConvertsF16 says whether the first is one instruction
//   store_f16                rounds to nearest
//   load_signed_bytes        kWidth of them, as Words
//   gather                   kWidth floats of a head, by their indexes
//   less                     a mask for keep_where and clear_where
//   larger, smaller          the second operand if either is not a number
//   largest_lane, sum_words  over the lanes of one vector
//   largest_of_each          the largest word of each of eight vectors
//   LaneSums, total_each     the kLanes partial sums that fix the order of a float reduction
//   hadamard_lanes           a Walsh-Hadamard transform within one vector
//   round_to_bytes           a strip times a gain, rounded to nearest, as StripBytes
//   repeat16, shuffle        byte look-ups within each 16 bytes
//   narrow_unsigned          four Words as bytes, with saturation. Each 16 bytes take their four
//                            words of each operand in turn, and `in_order` undoes that
//   sum_quad_squares         of bytes below 128
//   keep_order, prefetch     hints
//
// Integer products differ too much between the sets to share. A set gives them as `Products`:
//
//   Products::multiply       Backend::multiply, for any weights but f16
//   Products::score          fills scratch.scores from quantized keys
//   Products::sum            adds scratch.shares times quantized values to the sums
//   Products::Lookahead      prefetches during attention, or is NoLookahead
#pragma once

#include "backends/vector/attend.hpp"
#include "backends/vector/elementwise.hpp"
#include "backends/vector/encode.hpp"
#include "backends/vector/encode_bands.hpp"
#include "backends/vector/multiply_f16.hpp"
#include "backends/vector/recurrent.hpp"
#include "backends/vector/rotate.hpp"

namespace thimble::core::THIMBLE_VECTOR_SET {

template <typename Products>
void multiply(const Matrix& matrix, Range panels, const Activations& input, float* out) {
  if (matrix.type == WeightType::kF16) {
    multiply_f16(matrix, panels, input, out);
  } else {
    Products::multiply(matrix, panels, input, out);
  }
}

template <typename Products>
inline constexpr Kernels kKernelsWith = {
    rotate_input, quantize, multiply<Products>, activate,        convolve, delta_rule, rotate,
    rotate_bands, encode,   encode_bands,       attend<Products>};

}  // namespace thimble::core::THIMBLE_VECTOR_SET
