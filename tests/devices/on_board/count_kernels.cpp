// Times the products and attention by the board's clock, which under qemu's -icount counts
// instructions. Each line is: what was done, how many times it used a weight or a cached value, and
// the milliseconds. tools/dev/count_instructions.py reads them.
#include "tests/devices/on_board/cases.hpp"

namespace thimble::core::on_board {
namespace {

ProductCase product;
AttentionCase attention;
std::array<float, ProductCase::kMostTokens * ProductCase::kMostRows> out;

template <typename Work>
void time_work(const char* name, const char* unit, size_t vectors, size_t values, Work work) {
  constexpr uint32_t kLeastMs = 200;
  size_t repeats = 0;
  const uint32_t began = board_clock_ms();
  for (; board_clock_ms() - began < kLeastMs; ++repeats) work(*find_backend("auto"));
  print("%s %s %zu %zu %zu\n", unit, name, vectors, repeats * values * vectors,
        size_t{board_clock_ms() - began});
}

void time_product(const char* name, WeightType type) {
  const Matrix shape{nullptr, type, ProductCase::kMostRows, ProductCase::kMostColumns};
  for (const uint32_t tokens : {1U, 4U, 32U}) {
    Random random(1);
    product.seed(shape, tokens, kRandomFill, random);
    time_work(name, "weight", tokens, shape.rows * shape.columns, [&](const Backend& backend) {
      product.multiply(backend, {0, shape.panels()}, out.data());
    });
  }
}

void time_attention(const char* name, const TileFormat& format) {
  for (const uint32_t queries : {1U, 3U, 16U}) {
    Random random(1);
    attention.seed(format, queries, {0, kSegmentTokens}, kRandomFill, random);
    time_work(name, "value", queries, 2 * kSegmentTokens * format.head_size,
              [&](const Backend& backend) { attention.attend(backend, out.data()); });
  }
}

void time_all() {
  time_product("q8", WeightType::kQ8);
  time_product("row6", WeightType::kRow6);
  time_product("row5", WeightType::kRow5);
  time_product("row4", WeightType::kRow4);
  time_product("row3", WeightType::kRow3);
  time_product("q6", WeightType::kQ6);
  time_product("q5", WeightType::kQ5);
  time_product("q4", WeightType::kQ4);
  time_product("q4min", WeightType::kQ4Min);
  time_product("f16", WeightType::kF16);
  constexpr BandWidths kTwoToFive = {0x2345};
  time_attention("bands", {64, kBandedWidths, {kTwoToFive, kTwoToFive}});
  time_attention("tq4", {64, {4, 4}});
  time_attention("tq6", {64, {6, 6}});
  time_attention("tq8", {64, {8, 8}});
  time_attention("f16", TileFormat{64});
}

}  // namespace
}  // namespace thimble::core::on_board

int main() {
  thimble::core::on_board::time_all();
  return 0;
}
