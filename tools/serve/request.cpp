#include "tools/serve/request.hpp"

#include <algorithm>
#include <array>
#include <random>

#include "codecs/checksum.hpp"
#include "codecs/numeric.hpp"
#include "tools/serve/fields.hpp"

namespace thimble::tools {
namespace {

// Requests that differ in any of these do not share cached prompts.
constexpr std::array kOwnerNames = {"user", "safety_identifier", "prompt_cache_key"};

uint64_t cache_owner_of(const HttpRequest& request, Parameters& given) {
  json::array owner = {request.client, request.origin.value_or("")};
  for (const char* name : kOwnerNames) {
    owner.push_back(given[name].present() ? *given[name].get() : nullptr);
  }
  const std::string text = json_text(owner);
  return core::checksum(std::as_bytes(std::span(text)));
}

}  // namespace

Task read_request(Api api, const HttpRequest& request, const Offer& offer) {
  Parameters given(request.body);
  Task task{.api = api, .model = offer.model, .request = offer.defaults};
  const Reading reading{given, offer, task};
  try {
    task.request.cache_owner = cache_owner_of(request, given);
    task.request.no_reuse = !given["cache_prompt"].flag(true);
    task.streams = given["stream"].flag(false);
    task.streams_usage = given["stream_options"]["include_usage"].flag(false);
    read_sampling(reading);
    if (api != Api::kCompletions) {
      task.request.drop_old_turns = given["drop_old_turns"].flag(offer.drops_old_turns);
      task.request.reserve_tokens = THIMBLE_RESERVE_SHARE;
      task.cites = given["cite"].flag(true);
    }
    switch (api) {
      case Api::kChat: read_chat_fields(reading); break;
      case Api::kCompletions: read_completion_fields(reading); break;
      case Api::kResponses: read_responses_fields(reading); break;
    }
    given.refuse_the_rest();
  } catch (const Failure& failure) {
    throw ApiError(400, "invalid_value", failure.what(), given.named_in(failure.what()));
  }
  return task;
}

float runtime_top_p(float asked) { return std::max(asked, core::kTiny); }

uint64_t random_seed() { return std::random_device()(); }

}  // namespace thimble::tools
