// The kernel's vector operations in plain C++. This file defines what each of them means.
//
// `Memory::check(address, bytes)` is called before every load and store. The array needs the
// address to be a multiple of the size, and rounds it down in silence if it is not.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "backends/xdna/array/protocol.hpp"
#include "codecs/half.hpp"
#include "codecs/numeric.hpp"

namespace thimble::core::xdna {

template <typename Memory>
struct Portable {
  // A register is 64 bytes, held as the compiler's vectors of 16, which every target can pass.
  template <typename Quarter>
  struct Register {
    Quarter a, b, c, d;
  };
  using ByteQuarter [[gnu::vector_size(16)]] = int8_t;
  using IntQuarter [[gnu::vector_size(16)]] = int32_t;
  using WordQuarter [[gnu::vector_size(16)]] = uint32_t;
  using FloatQuarter [[gnu::vector_size(16)]] = float;

  using Bytes = Register<ByteQuarter>;
  using Ints = Register<IntQuarter>;
  using Floats = Register<FloatQuarter>;
  using ByteMask = Bytes;
  using LaneMask = Ints;
  struct Products {
    std::array<std::array<int32_t, 16>, 4> sums{};
  };

  // Sets the core's rounding to nearest.
  static void start() {}

  // ---- 64 bytes ----

  static Bytes bytes(int8_t value) { return repeat(ByteQuarter{} + value); }
  static Bytes load_bytes(const int8_t* from) { return read<Bytes>(from); }
  static void store_bytes(int8_t* to, Bytes value) { write(to, value); }
  static ByteMask has_bit(Bytes value, unsigned bit) {
    const auto test = [](auto x, auto mask) { return ByteQuarter((x & mask) == mask); };
    return each(test, value, bytes(static_cast<int8_t>(1U << bit)));
  }
  static Bytes negate(Bytes value) {
    return each([](auto x) { return -x; }, value);
  }
  // T is a byte or an integer.
  template <typename T>
  static T choose(T mask, T if_set, T if_clear) {
    return each([](auto m, auto x, auto y) { return y ^ (m & (x ^ y)); }, mask, if_set, if_clear);
  }

  // ---- The matrix unit ----

  // Stores a quad, [16 lanes][4 terms], as two right operands of [4 terms][8 lanes].
  static void store_operands(int8_t* to, Bytes quad) {
    const auto zip_low = [](ByteQuarter x, ByteQuarter y) {
      return __builtin_shufflevector(x, y, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    };
    const auto zip_high = [](ByteQuarter x, ByteQuarter y) {
      return __builtin_shufflevector(x, y, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15,
                                     31);
    };
    // Three perfect shuffles of 32 bytes transpose 8 by 4.
    for (int round = 0; round < 3; ++round) {
      quad = {zip_low(quad.a, quad.b), zip_high(quad.a, quad.b), zip_low(quad.c, quad.d),
              zip_high(quad.c, quad.d)};
    }
    write(to, quad);
  }
  // Turns [4 queries][32 terms] into eight left operands of [4 queries][4 terms].
  static void interleave_rows(const int16_t* rows, int16_t* operands) {
    for (size_t row = 0; row < 4; ++row) {
      Memory::check(rows + row * 32, 64);
      Memory::check(operands + row * 32, 64);
      for (size_t quad = 0; quad < 8; ++quad) {
        std::memcpy(operands + quad * 16 + row * 4, rows + row * 32 + quad * 4, 8);
      }
    }
  }
  // Adds the products of a left operand with two right ones.
  static void accumulate(Products& products, const int16_t* left, const int8_t* right) {
    Memory::check(left, 32);
    Memory::check(right, 64);
    for (size_t row = 0; row < 4; ++row) {
      for (size_t half = 0; half < 2; ++half) {
        const int16_t* x = left + row * 4;
        const int8_t* y = right + half * 32;
        for (size_t lane = 0; lane < 8; ++lane) {
          products.sums[row][half * 8 + lane] +=
              x[0] * y[lane] + x[1] * y[8 + lane] + x[2] * y[16 + lane] + x[3] * y[24 + lane];
        }
      }
    }
  }
  // Stores them as [4 queries][16 lanes].
  static void store_products(int32_t* to, const Products& products) {
    for (size_t row = 0; row < 4; ++row) write(to + row * 16, products.sums[row]);
  }

  // ---- 16 integers, which wrap ----

  static Ints ints(int32_t value) { return repeat(IntQuarter{} + value); }
  static Ints load_ints(const int32_t* from) { return read<Ints>(from); }
  static void store_shorts(int16_t* to, Ints value) {
    std::array<int16_t, 16> shorts{};
    const auto wide = lanes(value);
    for (size_t i = 0; i < 16; ++i) shorts[i] = static_cast<int16_t>(wide[i]);
    write(to, shorts);
  }
  static Ints add(Ints a, Ints b) {
    return each([](auto x, auto y) { return IntQuarter(WordQuarter(x) + WordQuarter(y)); }, a, b);
  }
  static Ints sub(Ints a, Ints b) {
    return each([](auto x, auto y) { return IntQuarter(WordQuarter(x) - WordQuarter(y)); }, a, b);
  }
  static Ints bit_and(Ints a, Ints b) {
    return each([](auto x, auto y) { return x & y; }, a, b);
  }
  static Ints shift_left(Ints value, unsigned bits) {
    return each([bits](auto x) { return IntQuarter(WordQuarter(x) << bits); }, value);
  }
  // a b / 2^15, with halves rounded up. Both must fit an int16.
  static Ints mul_q15(Ints a, Ints b) {
    return each([](auto x, auto y) { return (x * y + 0x4000) >> 15; }, a, b);
  }
  static LaneMask less(Ints a, Ints b) {
    return each([](auto x, auto y) { return IntQuarter(x < y); }, a, b);
  }
  static LaneMask first_lanes(uint32_t count) {
    const Ints numbers = {{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9, 10, 11}, {12, 13, 14, 15}};
    return less(numbers, ints(static_cast<int32_t>(count)));
  }
  static Ints max(Ints a, Ints b) { return choose(less(a, b), b, a); }
  static int32_t largest(Ints value) { return std::ranges::max(lanes(value)); }

  // ---- 16 floats ----

  static Floats floats(float value) { return repeat(FloatQuarter{value, value, value, value}); }
  static Floats load_floats(const float* from) { return read<Floats>(from); }
  static void store_floats(float* to, Floats value) { write(to, value); }
  static Floats load_bf16(const int8_t* from) {
    const auto halves = read<std::array<uint16_t, 16>>(from);
    std::array<float, 16> values{};
    for (size_t i = 0; i < 16; ++i) values[i] = from_bf16(halves[i]);
    return std::bit_cast<Floats>(values);
  }
  static Floats add(Floats a, Floats b) {
    return each([](auto x, auto y) { return x + y; }, a, b);
  }
  static Floats sub(Floats a, Floats b) {
    return each([](auto x, auto y) { return x - y; }, a, b);
  }
  static Floats mul(Floats a, Floats b) {
    return each([](auto x, auto y) { return x * y; }, a, b);
  }
  static Floats to_floats(Ints value) {
    return each([](auto x) { return __builtin_convertvector(x, FloatQuarter); }, value);
  }
  // The integer nearest to value 2^shift, if that is below 2^22.
  static Ints to_fixed(Floats value, unsigned shift) {
    const Floats bias = floats(kRoundingBias);
    return sub(as_ints(add(mul(value, floats(static_cast<float>(1U << shift))), bias)),
               as_ints(bias));
  }
  static Ints as_ints(Floats value) {
    return each([](auto x) { return IntQuarter(x); }, value);
  }
  static Floats as_floats(Ints value) {
    return each([](auto x) { return FloatQuarter(x); }, value);
  }

 private:
  template <typename Quarter>
  [[gnu::always_inline]] static Register<Quarter> repeat(Quarter quarter) {
    return {quarter, quarter, quarter, quarter};
  }
  template <typename Operation, typename... Registers>
  [[gnu::always_inline]] static auto each(Operation operation, Registers... r) {
    return Register<decltype(operation(r.a...))>{operation(r.a...), operation(r.b...),
                                                 operation(r.c...), operation(r.d...)};
  }
  static std::array<int32_t, 16> lanes(Ints value) {
    return std::bit_cast<std::array<int32_t, 16>>(value);
  }
  template <typename T>
  static T read(const void* from) {
    Memory::check(from, sizeof(T));
    return load<T>(static_cast<const std::byte*>(from));
  }
  template <typename T>
  static void write(void* to, const T& value) {
    Memory::check(to, sizeof(T));
    store(static_cast<std::byte*>(to), value);
  }
};

}  // namespace thimble::core::xdna
