#include "backends/avx2/products.hpp"
#include "backends/vector/kernels.hpp"

namespace thimble::core::avx2 {

constinit const Backend kPlain = {"avx2", kKernelsWith<Products<Vnni::kNone>>, true};
constinit const Backend kWithAvxVnni = {"avx2", kKernelsWith<Products<Vnni::kAvx>>, true};
constinit const Backend kWithVnni = {"avx2", kKernelsWith<Products<Vnni::kAvx512>>, true};

}  // namespace thimble::core::avx2
