#include "backends/simd128/products.hpp"
#include "backends/vector/kernels.hpp"

namespace thimble::core::simd128 {

constinit const Backend kPlain = {kName, kKernelsWith<Products<false>>};
#if defined(THIMBLE_SIMD_HAS_DOT)
constinit const Backend kWithSdot = {kName, kKernelsWith<Products<true>>};
#endif
#if defined(THIMBLE_SIMD_HAS_I8MM)
constinit const Backend kWithI8mm = {kName, kKernelsWith<PairedProducts>};
#endif

}  // namespace thimble::core::simd128
