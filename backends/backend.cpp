// The table of backends, and the only place where the processor is probed.
#include "backends/backend.hpp"

#include "backends/micro/micro.hpp"
#include "backends/scalar/scalar.hpp"
#include "backends/target.hpp"

#if THIMBLE_X86_BACKENDS
#include <cpuid.h>

#include "backends/avx512/avx512.hpp"
#endif
#if THIMBLE_X86_BACKENDS || THIMBLE_NEON_BACKEND
#include "backends/simd128/simd128.hpp"
#endif
#if THIMBLE_NEON_BACKEND && defined(__linux__)
#include <sys/auxv.h>
#endif

#if !defined(THIMBLE_HAS_OWN_FLAGS) && !defined(__OPTIMIZE__)
#error "Thimble is many times slower without optimisation: compile it with -O3"
#endif

namespace thimble::core {
namespace {

bool always() { return true; }

#if THIMBLE_X86_BACKENDS
struct Cpuid {
  // All zero if the processor has no such leaf.
  explicit Cpuid(unsigned leaf, unsigned part = 0) {
    __get_cpuid_count(leaf, part, &a, &b, &c, &d);
  }

  unsigned a = 0, b = 0, c = 0, d = 0;
};

// The registers that the operating system saves. Without that an extension cannot be used.
unsigned saved_registers() {
  unsigned low = 0;
  __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

bool has_ssse3() { return (Cpuid(1).c & bit_SSSE3) != 0; }

bool has_avx2() {
  constexpr unsigned kNeeded = bit_OSXSAVE | bit_AVX | bit_F16C;
  return (Cpuid(1).c & kNeeded) == kNeeded && (saved_registers() & 6U) == 6U &&
         (Cpuid(7).b & bit_AVX2) != 0;
}

bool has_avx_vnni() { return has_avx2() && Cpuid(7).a >= 1 && (Cpuid(7, 1).a >> 4U & 1U) != 0; }

bool has_avx512() {
  constexpr unsigned kNeeded = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
  return has_avx2() && (saved_registers() & 0xE0U) == 0xE0U && (Cpuid(7).b & kNeeded) == kNeeded;
}

bool has_vnni() { return has_avx512() && (Cpuid(7).c & bit_AVX512VNNI) != 0; }

bool has_vbmi() { return has_vnni() && (Cpuid(7).c & bit_AVX512VBMI) != 0; }

// Or later: no earlier processor of AMD's has AVX-512.
bool is_zen4() { return has_vbmi() && Cpuid(0).b == signature_AMD_ebx; }

bool is_zen5() {
  const unsigned family = 15 + (Cpuid(1).a >> 20U & 0xFFU);
  return is_zen4() && family >= 0x1A;
}
#endif

#if THIMBLE_NEON_BACKEND
// Linux's bits are given by number, as older C libraries lack their names.
bool has_neon() {
#if defined(__ARM_NEON)
  return true;
#else
  return (getauxval(AT_HWCAP) >> 12U & 1U) != 0;
#endif
}

bool has_sdot() {
#if defined(__ARM_FEATURE_DOTPROD)
  return true;
#elif defined(__linux__)
  constexpr unsigned kAsimdDp = sizeof(void*) == 8 ? 20 : 24;
  return (getauxval(AT_HWCAP) >> kAsimdDp & 1U) != 0;
#elif defined(__aarch64__) && defined(THIMBLE_BARE_METAL)
  uint64_t features = 0;
  __asm__("mrs %0, id_aa64isar0_el1" : "=r"(features));
  return (features >> 44U & 0xFU) != 0;
#else
  return false;
#endif
}

#if defined(__aarch64__)
bool has_i8mm() {
#if defined(__ARM_FEATURE_MATMUL_INT8)
  return has_sdot();
#elif defined(__linux__)
  return has_sdot() && (getauxval(AT_HWCAP2) >> 13U & 1U) != 0;
#elif defined(THIMBLE_BARE_METAL)
  uint64_t features = 0;
  __asm__("mrs %0, id_aa64isar1_el1" : "=r"(features));
  return has_sdot() && (features >> 52U & 0xFU) != 0;
#else
  return false;
#endif
}
#endif
#endif

constexpr BackendEntry kBackends[] = {
#if THIMBLE_OFFERS_SCALAR
    {"scalar", &scalar::kBackend, always},
#endif
#if THIMBLE_MICRO_BACKEND
    {micro::kBackend.name, &micro::kBackend, always},
#endif
#if THIMBLE_NEON_BACKEND
    {"neon-plain", &simd128::kPlain, has_neon},
    {"neon-sdot", &simd128::kWithSdot, has_sdot},
#if defined(__aarch64__)
    {"neon-i8mm", &simd128::kWithI8mm, has_i8mm},
#endif
#endif
#if THIMBLE_X86_BACKENDS
    {"ssse3", &simd128::kPlain, has_ssse3},
    {"avx2-plain", &avx2::kPlain, has_avx2},
    {"avx2-vex", &avx2::kWithAvxVnni, has_avx_vnni},
    {"avx512-plain", &avx512::kPlain, has_avx512},
    {"avx2-vnni", &avx2::kWithVnni, has_vnni},
    {"avx512-vbmi", &avx512::kWithVbmi, has_vbmi},
    {"avx512-zen4", &avx512::kForZen4, is_zen4},
    {"avx512-zen5", &avx512::kForZen5, is_zen5},
#endif
};

}  // namespace

std::span<const BackendEntry> built_backends() { return kBackends; }

const Backend* find_backend(std::string_view name) {
#if !THIMBLE_OFFERS_SCALAR
  if (name == "scalar") name = "auto";  // which gives the same bits
#endif
  const Backend* found = nullptr;
  for (const BackendEntry& entry : kBackends) {
    const bool named = name == "auto" || name == entry.backend->name || name == entry.variant;
    if (named && entry.runs_here()) found = entry.backend;
  }
  return found;
}

}  // namespace thimble::core
