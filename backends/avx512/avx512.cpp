#include "backends/avx512/products.hpp"
#include "backends/vector/kernels.hpp"

namespace thimble::core::avx512 {

constinit const Backend kPlain = {"avx512", kKernelsWith<Products<false>>, true};
constinit const Backend kWithVbmi = {"avx512", kKernelsWith<Products<true>>, true};

}  // namespace thimble::core::avx512
