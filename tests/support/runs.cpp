#include "tests/support/runs.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/api/handles.hpp"
#include "tools/eval/kl.hpp"

namespace thimble::testing {

Options options_for(uint32_t context, const char* kv, uint32_t batch) {
  Options options;
  options.context = context;
  options.kv = kv;
  options.batch = batch;
  return options;
}

std::unique_ptr<posix::Device> device_of(std::function<std::unique_ptr<core::Accelerator>()> make) {
  std::unique_ptr<posix::Device> device;
  check(posix::Device::open(
      [make = std::move(make)](std::unique_ptr<core::Accelerator>& made) {
        made = make();
        return core::DeviceStatus{};
      },
      device));
  return device;
}

size_t least_step_work(const HostedModel& model, Options options) {
  options.step_work = 1;
  Plan plan;
  return static_cast<size_t>(model.api().plan(options, plan).needed);
}

Request greedy(uint32_t max_tokens) {
  Request request;
  request.max_tokens = max_tokens;
  request.ignore_end = true;
  return request;
}

void Outcome::add(const Step& step, const Request& request, size_t vocabulary) {
  last = step;
  if (step.has_token) tokens.push_back(step.token);
  if (step.text_size > 0) pieces.emplace_back(text_of(step));
  if (request.logits != nullptr) {
    logits.insert(logits.end(), request.logits, request.logits + step.logits_count * vocabulary);
  }
}

std::string Outcome::text() const {
  return std::accumulate(pieces.begin(), pieces.end(), std::string());
}

Outcome finish(const Session& session, const Request& request, size_t vocabulary) {
  Outcome outcome;
  Step last;
  check(session.run(last, [&](const Step& step) { outcome.add(step, request, vocabulary); }));
  return outcome;
}

core::Status propose(const Session& session, std::span<const Token> tokens,
                     const Request& request) {
  return core::unwrap(session.get())->propose(tokens, request);
}

core::Status accept(const Session& session, uint32_t count) {
  return core::unwrap(session.get())->accept(count);
}

std::vector<float> all_logits(const HostedModel& model, const Options& options,
                              std::span<const Token> tokens) {
  const HostedSession hosted(model, options);
  std::vector<float> buffer(size_t{hosted.plan.batch} * model.info().vocabulary);
  Request request;
  request.logits = buffer.data();
  request.logits_rows = hosted.plan.batch;
  check(hosted.session.start(tokens, request));
  return finish(hosted.session, request, model.info().vocabulary).logits;
}

double mean_kl(std::span<const float> reference, std::span<const float> logits, size_t vocabulary) {
  if (reference.empty() || reference.size() != logits.size())
    tools::fail("the logits differ in size");
  double sum = 0;
  for (size_t at = 0; at < logits.size(); at += vocabulary) {
    sum +=
        tools::compare_logits(reference.subspan(at, vocabulary), logits.subspan(at, vocabulary), 0)
            .kl;
  }
  return sum * static_cast<double>(vocabulary) / static_cast<double>(logits.size());
}

uint64_t refused_in_all(const PoolStats& stats) {
  return std::accumulate(std::begin(stats.refused_blocks), std::end(stats.refused_blocks),
                         uint64_t{0});
}

bool contains(std::span<const std::byte> haystack, std::span<const std::byte> needle) {
  return std::search(haystack.begin(), haystack.end(), needle.begin(), needle.end()) !=
         haystack.end();
}

std::span<std::byte> kv_memory(const HostedSession& hosted) {
  return hosted.arena.bytes().last(static_cast<size_t>(hosted.plan.kv_bytes));
}

std::span<std::byte> state_memory(const HostedSession& hosted) {
  return {core::unwrap(hosted.pool.get())->engine.cache.slots().memory().states,
          static_cast<size_t>(hosted.plan.state_bytes)};
}

void flip_bit(std::span<std::byte> bytes, uint64_t bit) {
  bytes[static_cast<size_t>(bit / 8 % bytes.size())] ^= static_cast<std::byte>(1U << bit % 8);
}

}  // namespace thimble::testing
