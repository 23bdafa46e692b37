#include "backends/avx2/products.hpp"
#include "backends/vector/kernels.hpp"

namespace thimble::core::avx2 {

constinit const Backend kPlain = {"avx2", kKernelsWith<Products<false>>, true};
constinit const Backend kWithVnni = {"avx2", kKernelsWith<Products<true>>, true};

}  // namespace thimble::core::avx2
