// One thread's memory for an encoder, and the forward pass over one text in it.
//
// Every token attends to every other, so nothing can be cached. A layer's keys and values are
// f16 tiles that last only for that layer. Rows are computed a batch at a time, and no result
// depends on the size of the batch.
#pragma once

#include <span>
#include <string_view>

#include "backends/vector_ops.hpp"
#include "runtime/encoder/encoder.hpp"
#include "runtime/encoder/heartbeat.hpp"

namespace thimble::core {

struct EncoderLimits {
  uint32_t tokens = 0;  // of a text or a pair, with the special ones
  uint32_t batch = 0;
};

class EncoderPass {
 public:
  static constexpr size_t kPlannedBytes = 336;

  EncoderPass(const Encoder& encoder, const Backend* backend, EncoderLimits limits, Layout& layout);

  // The input is made of any number of texts, which are valid UTF-8, with a break between words
  // after each. `start_second` begins the second of a pair.
  void start();
  void add(std::string_view text) { tokenizer_.encode(text, input_); }
  void start_second();
  // Returns how many tokens the input has. Those beyond the limit are cut from its end.
  size_t finish();
  [[nodiscard]] std::span<const thimble_token> tokens() const { return input_.kept(); }

  // For a finished input. An embedding has unit length, and lasts until the next `start`. So does
  // the last layer's row for each token, which `token_rows` gets unless it is null.
  Status embed(std::span<const float>& result, Rows* token_rows = nullptr);
  Status score(float& score);

  void set_heartbeat(Heartbeat heartbeat) { heartbeat_ = heartbeat; }

 private:
  Status run_layers(uint32_t rows_needed);
  void look_up();
  void project(const schema::Dense& dense, std::span<float> input, float* out) const;
  bool store(const schema::Dense& dense, Side side, Range rows) const;
  void attend(Range rows) const;
  void attend_head(uint32_t head, Range own_rows) const;
  void add_and_normalise(const schema::LayerNorm& norm, Range rows) const;
  void advance(const schema::EncoderLayer& layer, Range rows) const;

  [[nodiscard]] uint32_t length() const { return static_cast<uint32_t>(tokens().size()); }
  [[nodiscard]] std::span<float> copy_of_residual(Range rows) const;
  [[nodiscard]] std::byte* tile(uint32_t head, uint32_t position) const;

  const Encoder* encoder_;
  const Backend* backend_;
  Heartbeat heartbeat_;
  TileFormat format_;
  uint32_t batch_;
  TokenSink input_;
  size_t second_from_ = 0;
  PieceTokenizer tokenizer_;

  Rows residual_;
  std::span<std::byte> tiles_;  // [tile of positions][head]
  Rows projected_;              // these three have a row for each of a batch
  Rows mixed_;
  std::span<float> wide_;
  std::span<ActivationStrip> strips_;
  std::span<AttendScratch> attend_scratch_;
  std::span<float> sums_;  // of one segment, for each query
};

}  // namespace thimble::core
