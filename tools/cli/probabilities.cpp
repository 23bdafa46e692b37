#include "tools/cli/probabilities.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <sstream>

#include "runtime/base/utf8.hpp"
#include "tools/util/failure.hpp"
#include "tools/util/format.hpp"

namespace thimble::tools {
namespace {

json::object describe_token(const HostedModel& model, Token token, float logprob) {
  json::object entry = {{"token", token}, {"text", nullptr}, {"logprob", logprob}};
  // A token may be a part of a character, which JSON cannot hold.
  const std::string_view spelling = model.inside().vocabulary.spelling(token);
  if (!spelling.empty() && core::check_utf8(spelling).ok()) entry["text"] = spelling;
  return entry;
}

}  // namespace

Bias parse_bias(const std::string& text) {
  std::istringstream in(text);
  Bias entry{};
  const bool has_token = std::isdigit(in.peek()) != 0 && in >> entry.token;
  const int sign = in.peek();
  if (sign == '=') in.ignore();
  const bool has_bias = (sign == '=' || sign == '+' || sign == '-') && in >> entry.bias;
  if (!has_token || !has_bias || !in.eof() || std::fabs(entry.bias) > 100) {
    throw UsageError("--logit-bias takes a token's id and a number from -100 to 100, as 198=-5");
  }
  return entry;
}

json::object logprobs_of(const HostedModel& model, const Step& step) {
  json::object entry = describe_token(model, step.token, step.logprob);
  json::array& likeliest = entry["top_logprobs"].emplace_array();
  for (const Logprob& top : top_logprobs_of(step)) {
    likeliest.emplace_back(describe_token(model, top.token, top.logprob));
  }
  return entry;
}

ChoiceList::ChoiceList(const std::vector<std::string>& texts) {
  std::set<std::string_view> seen;
  for (const std::string& text : texts) {
    if (seen.insert(text).second) texts_.push_back(text.c_str());
  }
  probabilities_.resize(texts_.size());
}

void ChoiceList::add_to(Request& request) {
  if (empty()) return;
  request.choices = texts_.data();
  request.choice_count = texts_.size();
  request.choice_probabilities = probabilities_.data();
}

json::object ChoiceList::by_choice() const {
  json::object all;
  for (size_t i = 0; i < texts_.size(); ++i)
    all[texts_[i]] = static_cast<double>(probabilities_[i]);
  return all;
}

std::string ChoiceList::summary() const {
  constexpr size_t kShown = 8;
  std::vector<size_t> order(texts_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return probabilities_[i]; });
  std::string text;
  for (const size_t i : std::span(order).first(std::min(kShown, order.size()))) {
    text += join(text.empty() ? "" : ", ", texts_[i], ' ',
                 fixed(100 * static_cast<double>(probabilities_[i]), 1), '%');
  }
  return order.size() > kShown ? join(text, ", and ", order.size() - kShown, " more") : text;
}

}  // namespace thimble::tools
