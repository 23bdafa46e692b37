// Runs requests, and keeps all that they produce.
#pragma once

#include <string>
#include <vector>

#include "tests/support/models.hpp"

namespace thimble::testing {

using tools::check;

Options options_for(uint32_t context, const char* kv = "tq4", uint32_t batch = 0);
// A handle for `Options::device`. Each HostedSession then has an accelerator of its own from
// `make`.
std::unique_ptr<posix::Device> device_of(std::function<std::unique_ptr<core::Accelerator>()> make);
// The least `step_work` that a pool of these options takes.
size_t least_step_work(const HostedModel& model, Options options);
// Greedy, and deaf to the end token.
Request greedy(uint32_t max_tokens);

struct Outcome {
  std::vector<Token> tokens;  // generated
  std::vector<std::string> pieces;
  std::vector<float> logits;  // if the request had a buffer
  Step last;

  void add(const Step& step, const Request& request, size_t vocabulary);
  [[nodiscard]] std::string text() const;
  // Whether the two drew the same tokens from the same logits.
  [[nodiscard]] bool equals(const Outcome& other) const {
    return tokens == other.tokens && last.logits_hash == other.last.logits_hash;
  }
};

// Steps a started request to its end.
Outcome finish(const Session& session, const Request& request = {}, size_t vocabulary = 0);

template <typename Prompt>
Outcome run(const Session& session, const Prompt& prompt, const Request& request = greedy(3)) {
  check(session.start(prompt, request));
  return finish(session);
}

// In a pool that has seen nothing else.
template <typename Prompt>
Outcome run_cold(const HostedModel& model, const Options& options, const Prompt& prompt,
                 const Request& request = greedy(3)) {
  return run(HostedSession(model, options).session, prompt, request);
}

// Session::propose and Session::accept, which the C API does not have.
core::Status propose(const Session& session, std::span<const Token> tokens, const Request& request);
core::Status accept(const Session& session, uint32_t count);

// A row for each token.
std::vector<float> all_logits(const HostedModel& model, const Options& options,
                              std::span<const Token> tokens);

double mean_kl(std::span<const float> reference, std::span<const float> logits, size_t vocabulary);

uint64_t refused_in_all(const PoolStats& stats);
bool contains(std::span<const std::byte> haystack, std::span<const std::byte> needle);

// The KV blocks, which end the arena.
std::span<std::byte> kv_memory(const HostedSession& hosted);
// The windows and recurrent states.
std::span<std::byte> state_memory(const HostedSession& hosted);
void flip_bit(std::span<std::byte> bytes, uint64_t bit);

}  // namespace thimble::testing
