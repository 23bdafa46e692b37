#include "backends/avx512/products.hpp"
#include "backends/vector/kernels.hpp"

namespace thimble::core::avx512 {
namespace {

constexpr Tuning kZen4 = {.streams = kOneNearStream, .has_wide_batches = false};
constexpr Tuning kZen5 = {.streams = kOneFarStream, .has_wide_batches = false};

template <Tuning kTuning>
struct TunedProducts {
  static void multiply(const Matrix& matrix, Range panels, const Activations& input, float* out) {
    Products<true>::multiply(matrix, panels, input, out, kTuning);
  }
};

// VBMI's kernels, with another tuning.
template <Tuning kTuning>
constexpr Kernels tuned_kernels() {
  Kernels kernels = kKernelsWith<Products<true>>;
  kernels.multiply = multiply<TunedProducts<kTuning>>;
  return kernels;
}

}  // namespace

constinit const Backend kPlain = {"avx512", kKernelsWith<Products<false>>, true};
constinit const Backend kWithVbmi = {"avx512", kKernelsWith<Products<true>>, true};
constinit const Backend kForZen4 = {"avx512", tuned_kernels<kZen4>(), true};
constinit const Backend kForZen5 = {"avx512", tuned_kernels<kZen5>(), true};

}  // namespace thimble::core::avx512
