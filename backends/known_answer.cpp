#include "backends/known_answer.hpp"

#include "codecs/checksum.hpp"

namespace thimble::core {
namespace {

// The checksum of the results below, which changes only with kArithmeticId.
constexpr uint64_t kKnownAnswer = 0x1D431AF0DD58756B;

// Keeps the compiler from working the answer out by itself, and more exactly than its code would.
template <typename T>
T at_run_time(T value) {
  const volatile T hidden = value;
  return hidden;
}

}  // namespace

bool gives_known_answer(const Backend& backend) {
  Random random(at_run_time<uint64_t>(1));
  std::array<float, 64> inputs;
  for (float& input : inputs) input = static_cast<float>(8 * random.uniform() - 4);

  std::array<float, 64> outputs = inputs;
  backend.activate(kGelu, outputs, inputs.data());
  const uint64_t of_kernel = checksum(std::as_bytes(std::span(outputs)));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const float turned = cos_sin(1000 * static_cast<double>(inputs[i])).sin;
    outputs[i] = softplus2(inputs[i]) + turned / std::sqrt(dot(inputs, inputs));
  }
  return checksum(std::as_bytes(std::span(outputs)), of_kernel) == kKnownAnswer;
}

bool rounds_to_nearest() {
  return round_to_int(at_run_time(0.75F)) == 1 && round_to_int(at_run_time(0.25F)) == 0;
}

}  // namespace thimble::core
