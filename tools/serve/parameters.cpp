#include "tools/serve/parameters.hpp"

#include <algorithm>
#include <array>

namespace thimble::tools {
namespace {

// These fields cannot change the answer. There is one model, whatever a client calls it.
constexpr std::array kIgnored = {"model",
                                 "metadata",
                                 "store",
                                 "service_tier",
                                 "prediction",
                                 "prompt_cache_retention",
                                 "prompt_cache_options",
                                 "max_tool_calls"};

// These fields are not supported, but clients send them with the value that does nothing.
constexpr std::array<std::array<std::string_view, 2>, 6> kNeutral = {
    {{"n", "1"},
     {"best_of", "1"},
     {"background", "false"},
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
  taken_.emplace(name);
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
    if (member.value().is_null() || taken_.contains(std::string_view(member.key()))) continue;
    throw unsupported(member.key(), " is not supported");
  }
}

std::string Parameters::named_in(std::string_view message) const {
  const std::string_view name = parameter_of(message);
  return std::string(taken_.contains(name) ? name : "");
}

std::vector<JsonView> at_most(size_t count, const JsonView& list) {
  if (list.is_array() && list.get()->get_array().size() > count) {
    list.refuse(join("has more than ", count, " items"));
  }
  return list.items();
}

std::string_view one_of(const JsonView& given, std::initializer_list<std::string_view> words) {
  if (std::ranges::count(words, given.string()) > 0) return given.string();
  std::string list;
  for (const std::string_view word : words) list.append(list.empty() ? "" : ", ").append(word);
  given.refuse(join("is ", given.string(), ", and must be one of: ", list));
}

std::string_view parameter_of(std::string_view place) {
  return place.substr(0, place.find_first_of(".[ "));
}

}  // namespace thimble::tools
