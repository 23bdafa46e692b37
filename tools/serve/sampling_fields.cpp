// The fields that say how tokens are drawn, and for how long.
#include <algorithm>
#include <charconv>

#include "tools/serve/fields.hpp"
#include "tools/serve/request.hpp"

namespace thimble::tools {
namespace {

constexpr size_t kMostBiases = 1024;

float number_within(const JsonView& given, double least, double most, float otherwise) {
  if (!given.present()) return otherwise;
  if (given.number() < least || given.number() > most) {
    given.refuse(join("must be from ", least, " to ", most));
  }
  return static_cast<float>(given.number());
}

// To llama.cpp and vLLM that means no limit.
bool is_minus_one(const JsonView& given) { return given.present() && given.number() == -1; }

uint64_t seed_of(const JsonView& seed, const Offer& offer) {
  if (!seed.present()) return offer.has_seed ? offer.defaults.seed : random_seed();
  if (seed.get()->is_uint64()) return seed.get()->get_uint64();
  if (!seed.get()->is_int64()) seed.refuse("must be a 64-bit integer");
  return is_minus_one(seed) ? random_seed() : static_cast<uint64_t>(seed.get()->get_int64());
}

std::vector<std::string> stops_of(const JsonView& stop) {
  std::vector<std::string> stops;
  for (const JsonView& each : stop.is_string() ? std::vector{stop} : at_most(16, stop)) {
    if (each.string().empty() || each.string().find('\0') != std::string_view::npos) {
      each.refuse("must not be empty, or have a NUL character");
    }
    stops.emplace_back(each.string());
  }
  return stops;
}

std::vector<thimble_bias> biases_of(const JsonView& given, const Offer& offer) {
  if (given.present() && given.get()->is_object() &&
      given.get()->get_object().size() > kMostBiases) {
    given.refuse(join("has more than ", kMostBiases, " tokens"));
  }
  ModelInfo info;
  if (offer.model != nullptr) check(offer.model->describe(info));
  std::vector<thimble_bias> biases;
  for (const auto& [id, bias] : given.members()) {
    Token token = 0;
    const auto [end, error] = std::from_chars(id.data(), id.data() + id.size(), token);
    if (error != std::errc() || end != id.data() + id.size()) bias.refuse("is not a token's id");
    if (offer.model != nullptr && token >= info.vocabulary) {
      bias.refuse(join("is not a token of this model, which has ", info.vocabulary));
    }
    biases.push_back({token, number_within(bias, -100, 100, 0)});
  }
  return biases;
}

}  // namespace

void read_sampling(const Reading& reading) {
  Parameters& given = reading.given;
  Request& r = reading.task.request;
  r.temperature = number_within(given["temperature"], 0, 2, r.temperature);
  r.top_k = is_minus_one(given["top_k"]) ? 0 : given["top_k"].count_or(r.top_k);
  if (given["top_p"].present()) r.top_p = runtime_top_p(number_within(given["top_p"], 0, 1, 1));
  r.min_p = number_within(given["min_p"], 0, 1, r.min_p);
  for (const char* name : {"repeat_penalty", "repetition_penalty"}) {
    r.repetition_penalty = number_within(given[name], 0, 100, r.repetition_penalty);
  }
  r.presence_penalty = number_within(given["presence_penalty"], -2, 2, r.presence_penalty);
  r.frequency_penalty = number_within(given["frequency_penalty"], -2, 2, r.frequency_penalty);
  r.ignore_end = given["ignore_eos"].flag(false);
  r.allow_loops = given["allow_loops"].flag(r.allow_loops);
  r.seed = seed_of(given["seed"], reading.offer);
  reading.task.stops = stops_of(given["stop"]);
  reading.task.biases = biases_of(given["logit_bias"], reading.offer);
}

void read_length_limit(const Reading& reading, const JsonView& most) {
  if (!most.present() || is_minus_one(most)) return;
  if (most.number() < 1) most.refuse("must be at least 1, or -1 for no limit");
  uint32_t& limit = reading.task.request.max_tokens;
  limit = std::min(limit, most.count_or(limit));
}

void read_top_logprobs(const Reading& reading, const JsonView& count) {
  Request& r = reading.task.request;
  if (count.present())
    r.top_logprobs = static_cast<uint32_t>(count.count(THIMBLE_MAX_TOP_LOGPROBS));
  r.logprobs |= r.top_logprobs > 0;
}

void read_thinking(const Reading& reading, const JsonView& effort) {
  thimble_thinking& thinking = reading.task.request.thinking;
  const bool can_think = reading.offer.chat.thinks;
  if (effort.present()) {
    // These models either think or do not.
    const std::string_view level =
        one_of(effort, {"none", "minimal", "low", "medium", "high", "xhigh", "max"});
    const bool wants_thought = level != "none" && level != "minimal";
    thinking = wants_thought && can_think ? THIMBLE_THINKING_ON : THIMBLE_THINKING_OFF;
  }
  for (const auto& [name, value] : reading.given["chat_template_kwargs"].members()) {
    if (name != "enable_thinking") value.refuse("is not supported");
    if (!value.present()) continue;
    if (value.flag(false) && !can_think) value.refuse("needs a reasoning model");
    thinking = value.flag(false) ? THIMBLE_THINKING_ON : THIMBLE_THINKING_OFF;
  }
}

// It is a hint, and no model here was trained to take it.
void read_verbosity(const JsonView& verbosity) {
  if (verbosity.present()) one_of(verbosity, {"low", "medium", "high"});
}

}  // namespace thimble::tools
