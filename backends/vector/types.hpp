// The integer vectors of the instruction set that THIMBLE_VECTOR_SET names, which has already
// defined kVectorBytes. It has no include guard, because AVX-512's files also need AVX2's vectors.
#include <cstddef>
#include <cstdint>

namespace thimble::core::THIMBLE_VECTOR_SET {

inline constexpr size_t kWidth = kVectorBytes / sizeof(float);

// Operators on these are the compiler's element-wise ones. A comparison gives 0 or -1.
using Bytes = int8_t __attribute__((vector_size(kVectorBytes)));
using UnsignedBytes = uint8_t __attribute__((vector_size(kVectorBytes)));
// Not int32_t, which on bare metal is a long and so makes another type than NEON's.
using Words = int __attribute__((vector_size(kVectorBytes)));
using UnsignedWords = unsigned __attribute__((vector_size(kVectorBytes)));

template <typename To, typename From>
THIMBLE_VECTOR_INLINE To as(From from) {
  return __builtin_bit_cast(To, from);
}

template <typename Vector>
THIMBLE_VECTOR_INLINE Vector load_vector(const void* from) {
  Bytes bytes;
  __builtin_memcpy(&bytes, from, sizeof bytes);
  return as<Vector>(bytes);
}

template <typename Vector>
THIMBLE_VECTOR_INLINE void store_vector(void* to, Vector vector) {
  const auto bytes = as<Bytes>(vector);
  __builtin_memcpy(to, &bytes, sizeof bytes);
}

}  // namespace thimble::core::THIMBLE_VECTOR_SET
