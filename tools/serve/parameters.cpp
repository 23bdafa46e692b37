#include "tools/serve/parameters.hpp"

#include <array>

#include "tools/serve/http.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

constexpr size_t kMaxJsonDepth = 64;

// These fields cannot change the answer. There is one model, whatever a client calls it.
constexpr std::array kIgnored = {"model",        "metadata",   "store",
                                 "service_tier", "prediction", "prompt_cache_retention"};

// These fields are not supported, but clients send them with the value that does nothing.
constexpr std::array<std::array<std::string_view, 2>, 10> kNeutral = {
    {{"n", "1"},
     {"best_of", "1"},
     {"presence_penalty", "0"},
     {"frequency_penalty", "0"},
     {"logit_bias", "{}"},
     {"logprobs", "false"},
     {"top_logprobs", "0"},
     {"echo", "false"},
     {"suffix", R"("")"},
     {"modalities", R"(["text"])"}}};

ApiError unsupported(std::string_view name, std::string_view why) {
  return {400, "unsupported_parameter", join(name, why), std::string(name)};
}

}  // namespace

Parameters::Parameters(std::string_view body) : parsed_(body, kMaxJsonDepth) {
  const boost::system::error_code& error = parsed_.error();
  if (error == json::error::too_deep) {
    throw ApiError(400, "invalid_json", join("the body nests deeper than ", kMaxJsonDepth));
  }
  if (error) throw ApiError(400, "invalid_json", "the body is not JSON: " + error.message());
  if (!parsed_.root().is_object()) {
    throw ApiError(400, "invalid_json", "the body is not a JSON object");
  }
}

JsonView Parameters::operator[](std::string_view name) {
  taken_.insert(name);
  return {parsed_.root().get_object().if_contains(name), std::string(name)};
}

void Parameters::refuse_the_rest() {
  taken_.insert(kIgnored.begin(), kIgnored.end());
  for (const auto& [name, neutral] : kNeutral) {
    const JsonView given = (*this)[name];
    if (!given.present()) continue;
    // A number may be written as 0.0.
    const json::value plain = given.get()->is_double() ? given.get()->get_double() : *given.get();
    if (json_text(plain) == neutral) continue;
    throw unsupported(name, join(" is not supported, except as ", neutral));
  }
  for (const auto& member : parsed_.root().get_object()) {
    if (member.value().is_null() || taken_.contains(member.key())) continue;
    throw unsupported(member.key(), " is not supported");
  }
}

std::string Parameters::named_in(std::string_view message) const {
  const std::string_view name = message.substr(0, message.find_first_of(".[ "));
  return std::string(taken_.contains(name) ? name : "");
}

std::vector<JsonView> at_most(size_t count, const JsonView& list) {
  if (list.is_array() && list.get()->get_array().size() > count) {
    list.refuse(join("has more than ", count, " items"));
  }
  return list.items();
}

}  // namespace thimble::tools
