#include "tools/schema/numbers.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <string>
#include <tuple>

#include "tools/schema/pattern.hpp"

namespace thimble::tools {
namespace {

using DraftNode = LanguageDraft::Node;

constexpr size_t kWholeDigits = 15;  // so that an integer is exact as a double
constexpr size_t kFractionDigits = 15;

// `value` is at least 0. The result has `width` digits with no point, and is rounded inwards. It is
// empty if a lower bound is too large to be written.
std::string digits_of(double value, size_t width, bool is_lower_bound) {
  if (value >= 1e15) return is_lower_bound ? std::string() : std::string(width, '9');
  std::array<char, 400> buffer{};  // the least double has 324 decimals
  std::to_chars(buffer.data(), &buffer.back(), std::abs(value), std::chars_format::fixed);
  std::string digits = buffer.data();
  const size_t point = std::min(digits.find('.'), digits.size());
  digits.erase(point, 1).insert(0, kWholeDigits - point, '0');
  const bool is_cut = digits.find_first_not_of('0', width) != std::string::npos;
  digits.resize(width, '0');
  if (!is_cut || !is_lower_bound) return digits;
  const size_t last = digits.find_last_not_of('9');
  if (last == std::string::npos) return {};
  ++digits[last];
  return digits.replace(last + 1, width, width - last - 1, '0');
}

// Unsigned decimals between two bounds, compared digit by digit. A bound is "tight" while the
// digits so far equal its own.
class Magnitudes {
 public:
  Magnitudes(LanguageDraft& draft, double least, double most, bool whole, DraftNode next)
      : draft_(draft),
        width_(kWholeDigits + (whole ? 0 : kFractionDigits)),
        low_(digits_of(least, width_, true)),
        high_(digits_of(most, width_, false)),
        next_(next) {}

  DraftNode build() {
    const DraftNode start = draft_.node();
    if (low_.empty()) return start;
    for (size_t at = 0; at < kWholeDigits && at <= low_.find_first_not_of('0'); ++at) {
      const char least = at + 1 < kWholeDigits ? '1' : '0';
      add_digits(start, at, true, at <= high_.find_first_not_of('0'), least);
    }
    return start;
  }

 private:
  void add_digits(DraftNode from, size_t at, bool low_tight, bool high_tight, char least = '0') {
    const char most = high_tight ? high_[at] : '9';
    for (char digit = low_tight ? std::max(low_[at], least) : least; digit <= most; ++digit) {
      draft_.step(from, digit,
                  rest(at + 1, low_tight && digit == low_[at], high_tight && digit == high_[at]));
    }
  }

  DraftNode rest(size_t at, bool low_tight, bool high_tight) {
    low_tight &= low_.find_first_not_of('0', at) != std::string::npos;
    high_tight &= high_.find_first_not_of('9', at) != std::string::npos;
    const auto [known, is_new] = rests_.try_emplace({at, low_tight, high_tight});
    if (!is_new) return known->second;
    const DraftNode node = known->second = draft_.node();
    if (at >= kWholeDigits && !low_tight) draft_.link(node, next_);
    if (at == width_) return node;
    DraftNode digits = node;
    if (at == kWholeDigits) {
      digits = draft_.node();
      draft_.step(node, '.', digits);
    }
    add_digits(digits, at, low_tight, high_tight);
    return node;
  }

  LanguageDraft& draft_;
  size_t width_;
  std::string low_;
  std::string high_;
  DraftNode next_;
  std::map<std::tuple<size_t, bool, bool>, DraftNode> rests_;
};

DraftNode add_optional_exponent(LanguageDraft& draft) {
  const auto [start, sign, first, second] =
      std::array{draft.node(), draft.node(), draft.node(), draft.node()};
  draft.link(start, LanguageDraft::kEnd);
  for (const char letter : {'E', 'e'}) draft.step(start, letter, sign);
  for (const char letter : {'+', '-'}) draft.step(sign, letter, first);
  draft.link(sign, first);
  draft.step(first, '0', '9', second);
  draft.link(second, LanguageDraft::kEnd);
  draft.step(second, '0', '9', LanguageDraft::kEnd);
  return start;
}

SharedLanguage numbers_within(NumberRange range, bool whole, bool has_exponent, Budget& budget) {
  LanguageDraft draft(budget);
  const DraftNode next = has_exponent ? add_optional_exponent(draft) : LanguageDraft::kEnd;
  const DraftNode start = draft.node();
  if (range.most >= 0) {
    draft.link(start,
               Magnitudes(draft, std::max(range.least, 0.0), range.most, whole, next).build());
  }
  if (range.least < 0) {
    const double above_zero = std::max(-range.most, std::numeric_limits<double>::min());
    draft.step(start, '-', Magnitudes(draft, above_zero, -range.least, whole, next).build());
  }
  return draft.finish(start);
}

// Long division. A node is a remainder, and how many digits of the fraction have been read.
SharedLanguage multiples_of(Decimal factor, Budget& budget) {
  LanguageDraft draft(budget);
  const auto row = [&] {
    std::vector<DraftNode> nodes;
    while (nodes.size() < factor.digits) nodes.push_back(draft.node());
    return nodes;
  };
  const auto divide = [&](const std::vector<DraftNode>& from, const std::vector<DraftNode>& to) {
    for (size_t remainder = 0; remainder < from.size(); ++remainder) {
      for (uint32_t digit = 0; digit < 10; ++digit) {
        draft.step(from[remainder], '0' + digit, '0' + digit,
                   to[(remainder * 10 + digit) % to.size()]);
      }
    }
  };
  const DraftNode zeros = draft.node();
  draft.step(zeros, '0', zeros);
  draft.link(zeros, LanguageDraft::kEnd);
  const DraftNode no_fraction = draft.node();
  draft.step(no_fraction, '.', zeros);
  draft.link(no_fraction, LanguageDraft::kEnd);

  const std::vector<DraftNode> whole = row();
  divide(whole, whole);
  const DraftNode start = draft.node();
  draft.step(start, '-', whole[0]);
  draft.link(start, whole[0]);
  draft.step(start, '0', no_fraction);
  if (factor.exponent >= 0) {
    DraftNode ending = no_fraction;
    for (int i = 0; i < factor.exponent; ++i) {
      const DraftNode after = std::exchange(ending, draft.node());
      draft.step(ending, '0', after);
    }
    draft.link(whole[0], ending);
    return draft.finish(start);
  }
  std::vector<DraftNode> fraction = row();
  for (size_t remainder = 0; remainder < whole.size(); ++remainder) {
    draft.step(whole[remainder], '.', fraction[remainder]);
    if (factor.divides({remainder, 0})) draft.link(whole[remainder], LanguageDraft::kEnd);
  }
  for (int place = -1; place >= factor.exponent; --place) {
    const std::vector<DraftNode> before = std::exchange(fraction, row());
    divide(before, fraction);
    for (size_t remainder = 0; remainder < fraction.size(); ++remainder) {
      if (factor.divides({remainder, place})) draft.link(fraction[remainder], zeros);
    }
  }
  return draft.finish(start);
}

}  // namespace

Decimal Decimal::of(double number) {
  std::array<char, 32> text{};  // as d.ddde+dd
  std::to_chars(text.data(), &text.back(), std::abs(number), std::chars_format::scientific);
  Decimal decimal{0, 1};
  const char* at = text.data();
  for (; *at != 'e'; ++at) {
    if (*at == '.') continue;
    decimal = {decimal.digits * 10 + static_cast<uint64_t>(*at - '0'), decimal.exponent - 1};
  }
  decimal.exponent += std::stoi(at + 1);
  return decimal;
}

bool Decimal::divides(Decimal other) const {
  for (; other.exponent < exponent; ++other.exponent, other.digits /= 10) {
    if (other.digits % 10 != 0) return false;
  }
  uint64_t remainder = other.digits % digits;
  for (; other.exponent > exponent; --other.exponent) remainder = remainder * 10 % digits;
  return remainder == 0;
}

SharedLanguage number_language(const NumberRules& rules, Budget& budget) {
  const bool is_free = rules == NumberRules{};
  SharedLanguage language = numbers_within(rules.range, rules.is_whole, is_free, budget);
  for (const Decimal factor : rules.factors) {
    language = intersection(language, multiples_of(factor, budget), budget);
  }
  if (rules.non_factors.empty() && rules.excluded.empty()) return language;
  if (!rules.is_whole) {
    // With more digits, a number could be read as the very double that it has to differ from.
    const Pattern distinct(R"(^-?\d{1,9}(\.\d{1,6})?$)", budget);
    language = intersection(language, distinct.language(), budget);
  }
  for (const Decimal factor : rules.non_factors) {
    language = difference(language, multiples_of(factor, budget), budget);
  }
  for (const double number : rules.excluded) {
    language = difference(language, numbers_within({number, number}, false, false, budget), budget);
  }
  return language;
}

}  // namespace thimble::tools
