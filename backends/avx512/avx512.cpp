#include "backends/avx512/products.hpp"
#include "backends/vector/kernels.hpp"

namespace thimble::core::avx512 {
namespace {

template <Streams kStreams>
struct StreamedProducts {
  static void multiply(const Matrix& matrix, Range panels, const Activations& input, float* out) {
    Products<true>::multiply(matrix, panels, input, out, kStreams);
  }
};

// VBMI's kernels, with another way to read the weights.
template <Streams kStreams>
constexpr Kernels kernels_that_read() {
  Kernels kernels = kKernelsWith<Products<true>>;
  kernels.multiply = multiply<StreamedProducts<kStreams>>;
  return kernels;
}

}  // namespace

constinit const Backend kPlain = {"avx512", kKernelsWith<Products<false>>, true};
constinit const Backend kWithVbmi = {"avx512", kKernelsWith<Products<true>>, true};
constinit const Backend kForZen4 = {"avx512", kernels_that_read<kOneNearStream>(), true};
constinit const Backend kForZen5 = {"avx512", kernels_that_read<kOneFarStream>(), true};

}  // namespace thimble::core::avx512
