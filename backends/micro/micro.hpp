// The backend for microcontrollers, and for any other processor without vectors of its own.
//
// Only the products of codes differ from the scalar backend's, whose other kernels it uses. They
// are made a slab at a time, by the functions of slab_products.hpp.
#pragma once

#include "backends/scalar/scalar.hpp"
#include "backends/target.hpp"

#if THIMBLE_MICRO_BACKEND
namespace thimble::core::micro {

void multiply(const Matrix& matrix, Range panels, const Activations& input, float* out);
void attend(const Segment& segment, std::span<const Query> queries, AttendScratch& scratch,
            Partial* partials, float* sums);

#if THIMBLE_MICRO_HELIUM
inline constexpr const char* kName = "helium";
#elif THIMBLE_MICRO_DSP
inline constexpr const char* kName = "dsp";
#else
inline constexpr const char* kName = "portable";
#endif

inline constexpr Backend kBackend = {
    kName,
    {scalar::rotate_input, scalar::quantize, multiply, scalar::activate, scalar::convolve,
     scalar::delta_rule, scalar::rotate, scalar::rotate_bands, scalar::encode, scalar::encode_bands,
     attend},
    false,
    true};

}  // namespace thimble::core::micro
#endif
