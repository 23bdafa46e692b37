#include "runtime/encoder/encoder_team.hpp"

#include "runtime/base/choose_backend.hpp"

namespace thimble::core {

Status EncoderSettings::resolve(const thimble_options& options) {
  if (options.device != nullptr) return {THIMBLE_UNSUPPORTED, "encoders run only on the processor"};
  if (options.threads > 256) {
    return {THIMBLE_INVALID_ARGUMENT, "there are more threads than Thimble supports",
            options.threads, 256};
  }
  if (options.context == 1) return invalid("an encoder needs a context of at least 2");
  limits = {options.context == 0 ? kMostEncoderTokens : options.context,
            options.batch == 0 ? 32 : options.batch};
  tasks = {std::max<uint32_t>(options.threads, 1), options.run_tasks, options.run_tasks_user};
  return {};
}

Status EncoderSettings::prepare(const thimble_options& options, const thimble_memory& memory,
                                uint64_t needed) {
  if (memory.arena_bytes < needed) {
    return {THIMBLE_BUFFER_TOO_SMALL, "the arena has too few bytes", needed, memory.arena_bytes};
  }
  if (memory.arena == nullptr ||
      std::bit_cast<uintptr_t>(memory.arena) % THIMBLE_ARENA_ALIGNMENT != 0) {
    return invalid("the arena must be aligned to 64 bytes");
  }
  if (tasks.threads > 1 && tasks.run_tasks == nullptr) {
    return invalid("more than one thread needs the run_tasks callback");
  }
  return choose_backend(options.backend, backend);
}

EncoderTeam::EncoderTeam(const Encoder& encoder, const EncoderSettings& settings, Layout& layout)
    : tasks_(settings.tasks),
      most_tokens_(std::min(settings.limits.tokens, encoder.shape.positions)),
      workers_(layout.take<Worker>(tasks_.threads)) {
  for (uint32_t number = 0; number < tasks_.threads; ++number) {
    const EncoderPass pass(encoder, settings.backend, {most_tokens_, settings.limits.batch},
                           layout);
    if (!workers_.empty()) new (&workers_[number]) Worker{pass};
  }
}

}  // namespace thimble::core
