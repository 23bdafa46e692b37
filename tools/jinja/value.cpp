#include "tools/jinja/value.hpp"

#include <algorithm>

#include "runtime/base/utf8.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools::jinja {
namespace {

constexpr size_t kHeaviest = size_t{1} << 18U;
constexpr int64_t kLargest = int64_t{1} << 30U;
constexpr int64_t kDeepestValue = 32;

Value split(const std::string& text, const std::string& separator) {
  if (separator.empty()) fail("it splits at an empty string");
  std::vector<Value> parts;
  for (size_t at = 0; at <= text.size();) {
    const size_t end = std::min(text.find(separator, at), text.size());
    parts.push_back(Value::of_text(text.substr(at, end - at)));
    at = end + separator.size();
  }
  return Value::of_list(std::move(parts));
}

Value strip(std::string_view name, std::string_view text, std::span<const Value> arguments) {
  std::string_view inner = core::trimmed(text);
  if (!arguments.empty()) {
    inner = text.substr(std::min(text.find_first_not_of(arguments[0].text()), text.size()));
    inner = inner.substr(0, inner.find_last_not_of(arguments[0].text()) + 1);
  }
  if (inner.empty()) return Value::of_text("");
  return Value::of_text(std::string(name == "rstrip" ? text.begin() : inner.begin(),
                                    name == "lstrip" ? text.end() : inner.end()));
}

Value arithmetic(std::string_view sign, int64_t a, int64_t b) {
  if (sign == "+") return Value::of_number(a + b);
  if (sign == "-") return Value::of_number(a - b);
  if (sign == "*") return Value::of_number(a * b);
  if (sign == "%" && b > 0) return Value::of_number((a % b + b) % b);
  if (sign == "<" || sign == ">=") return Value::of_bool((a < b) == (sign == "<"));
  if (sign == ">" || sign == "<=") return Value::of_bool((a > b) == (sign == ">"));
  fail("it uses `", sign, '`');
}

}  // namespace

Value::Value(Kind kind, std::vector<Value> items) : kind_(kind) {
  for (const Value& item : items) {
    weight_ += item.weight_;
    if (item.items_) number_ = std::max(number_, item.number_ + 1);
  }
  if (weight_ > kHeaviest || number_ > kDeepestValue) fail("it makes too large a value");
  items_ = std::make_shared<const std::vector<Value>>(std::move(items));
}

Value Value::of_number(int64_t number) {
  if (number > kLargest || number < -kLargest) fail("it makes too large a number");
  return {Kind::kNumber, number};
}

Value Value::of_text(std::string text) {
  Value value(Kind::kString, 0);
  value.weight_ += text.size();
  if (value.weight_ > kHeaviest) fail("it makes too long a text");
  value.text_ = std::make_shared<const std::string>(std::move(text));
  return value;
}

bool Value::is_true() const {
  if (text_) return !text_->empty();
  return items_ ? !items_->empty() : number_ != 0;
}

int64_t Value::number() const {
  if (kind_ != Kind::kNumber && kind_ != Kind::kBool) fail("it takes something else for a number");
  return number_;
}

const std::string& Value::text() const {
  if (!text_) fail("it takes something else for a string");
  return *text_;
}

std::span<const Value> Value::items() const {
  if (kind_ == Kind::kUndefined) return {};
  if (kind_ != Kind::kList) fail("it takes something else for a list");
  return *items_;
}

std::string Value::printed() const {
  if (kind_ == Kind::kUndefined) return "";
  if (kind_ == Kind::kNone) return "None";
  if (kind_ == Kind::kBool) return number_ != 0 ? "True" : "False";
  return kind_ == Kind::kNumber ? std::to_string(number_) : text();
}

bool Value::equals(const Value& other) const {  // NOLINT(misc-no-recursion): to kDeepestValue
  if (kind_ != other.kind_ || number_ != other.number_ || weight_ != other.weight_) return false;
  if (!items_) return !text_ || *text_ == *other.text_;
  if (items_->size() != other.items_->size()) return false;
  for (size_t i = 0; i < items_->size(); ++i) {
    if (!(*items_)[i].equals((*other.items_)[i])) return false;
  }
  return true;
}

bool Value::passes(std::string_view test) const {
  if (test == "defined" || test == "undefined")
    return (kind_ == Kind::kUndefined) == (test == "undefined");
  if (test == "true" || test == "false") return equals(of_bool(test == "true"));
  if (test == "iterable" || test == "sequence") return text_ || items_ || kind_ == Kind::kUndefined;
  if (test == "none") return kind_ == Kind::kNone;
  if (test == "string") return kind_ == Kind::kString;
  if (test == "mapping") return kind_ == Kind::kDict;
  if (test == "boolean") return kind_ == Kind::kBool;
  fail("it uses `is ", test, '`');
}

Value Value::at(const Value& key) const {
  if (kind_ == Kind::kUndefined) fail("it looks into something that is not defined");
  if (kind_ == Kind::kDict) {
    for (size_t end = items_->size(); end > 0; end -= 2) {
      if ((*items_)[end - 2].equals(key)) return (*items_)[end - 1];
    }
  }
  if (kind_ == Kind::kDict || key.kind_ != Kind::kNumber) return {};
  const auto index =
      static_cast<size_t>(key.number_ < 0 ? key.number_ + std::ssize(items()) : key.number_);
  return index < items().size() ? items()[index] : Value();
}

Value Value::with(const Value& key, const Value& value) const {
  if (kind_ != Kind::kDict) fail("it sets an attribute of something that is not a namespace");
  std::vector<Value> items = {key, value};
  for (size_t i = 0; i < items_->size(); i += 2) {
    if (!(*items_)[i].equals(key)) items.insert(items.end(), {(*items_)[i], (*items_)[i + 1]});
  }
  return of_dict(std::move(items));
}

// A string is cut by bytes.
Value Value::slice(const Value& start, const Value& stop, const Value& step) const {
  const int64_t size = text_ ? std::ssize(*text_) : std::ssize(items());
  const int64_t stride = step.kind_ == Kind::kUndefined ? 1 : step.number();
  if (stride == 0) fail("it slices with a step of 0");
  const int64_t low = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool is_low) {
    if (given.kind_ == Kind::kUndefined) return is_low ? low : low + size;
    return std::clamp(given.number() < 0 ? given.number_ + size : given.number_, low, low + size);
  };
  std::string text;
  std::vector<Value> kept;
  const int64_t end = bound(stop, stride < 0);
  for (int64_t i = bound(start, stride > 0); stride > 0 ? i < end : i > end; i += stride) {
    if (text_) {
      text += (*text_)[static_cast<size_t>(i)];
    } else {
      kept.push_back(items()[static_cast<size_t>(i)]);
    }
  }
  return text_ ? of_text(std::move(text)) : of_list(std::move(kept));
}

bool Value::contains(const Value& part) const {
  if (text_) return text_->find(part.text()) != std::string::npos;
  if (kind_ == Kind::kDict) return at(part).kind_ != Kind::kUndefined;
  return std::ranges::any_of(items(), [&](const Value& item) { return item.equals(part); });
}

Value Value::combined(std::string_view sign, const Value& right) const {
  if (sign == "==" || sign == "!=") return of_bool(equals(right) == (sign == "=="));
  if (sign == "in") return of_bool(right.contains(*this));
  if (sign == "~") return of_text(printed() + right.printed());
  if (sign == "+" && text_) return of_text(*text_ + right.text());
  if (sign != "+" || kind_ != Kind::kList) return arithmetic(sign, number(), right.number());
  std::vector<Value> both = *items_;
  both.insert(both.end(), right.items().begin(), right.items().end());
  return of_list(std::move(both));
}

Value Value::call(std::string_view name, std::span<const Value> arguments) const {
  const Value first = arguments.empty() ? Value() : arguments[0];
  if (name == "trim" || name == "strip" || name == "lstrip" || name == "rstrip")
    return strip(name, printed(), arguments);
  if (name == "length" || name == "count")
    return of_number(text_ ? std::ssize(*text_) : std::ssize(items()));
  if (name == "first" || name == "last") return at(of_number(name == "first" ? 0 : -1));
  if (name == "string" || name == "safe") return of_text(printed());
  if (name == "list") return of_list({items().begin(), items().end()});
  if (name == "startswith") return of_bool(text().starts_with(first.text()));
  if (name == "endswith") return of_bool(text().ends_with(first.text()));
  if (name == "split" && arguments.size() == 1) return split(text(), first.text());
  if (name == "default") {
    const bool also_if_false = arguments.size() > 1 && arguments[1].is_true();
    return kind_ == Kind::kUndefined || (also_if_false && !is_true()) ? first : *this;
  }
  if (name != "get") fail("it uses `", name, '`');
  if (contains(first)) return at(first);
  return arguments.size() > 1 ? arguments[1] : none();
}

}  // namespace thimble::tools::jinja
