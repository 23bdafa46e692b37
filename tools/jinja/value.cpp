#include "tools/jinja/value.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/base/utf8.hpp"
#include "tools/jinja/printing.hpp"
#include "tools/util/characters.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools::jinja {
namespace {

constexpr int64_t kLargest = int64_t{1} << 30U;
constexpr int64_t kDeepestValue = 32;
constexpr size_t kLongestCutText = size_t{1} << 14U;  // that is cut into its characters

Value repeated(const std::string& text, int64_t times) {
  std::string all;
  for (; times > 0 && !text.empty() && all.size() <= kHeaviest; --times) all += text;
  return Value::of_text(std::move(all));
}

Value arithmetic(std::string_view sign, int64_t a, int64_t b) {
  if (sign == "+") return Value::of_number(a + b);
  if (sign == "-") return Value::of_number(a - b);
  if (sign == "*") return Value::of_number(a * b);
  if (sign == "%" && b > 0) return Value::of_number((a % b + b) % b);
  if (sign == "//" && b > 0) return Value::of_number((a - (a % b + b) % b) / b);
  if (sign == "<" || sign == ">=") return Value::of_bool((a < b) == (sign == "<"));
  if (sign == ">" || sign == "<=") return Value::of_bool((a > b) == (sign == ">"));
  fail("it uses `", sign, '`');
}

}  // namespace

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  return found == nullptr ? std::string_view::npos : static_cast<size_t>(found - text.data());
}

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
  if (kind_ == Kind::kNamespace) return true;
  if (text_) return !text_->empty();
  return items_ ? !items_->empty() : number_ != 0;
}

int64_t Value::number() const {
  if (kind_ != Kind::kNumber && kind_ != Kind::kBool) fail("it takes something else for a number");
  return number_;
}

const std::string& Value::text() const {
  if (!is_defined()) throw Undefined("it takes something that is not defined for a string");
  if (!text_) fail("it takes something else for a string");
  return *text_;
}

size_t Value::namespace_index() const {
  if (kind_ != Kind::kNamespace) fail("it sets an attribute of something that is not a namespace");
  return static_cast<size_t>(number_);
}

std::vector<Value> Value::items() const {
  if (kind_ == Kind::kList) return *items_;
  std::vector<Value> items;
  if (kind_ == Kind::kDict) {
    for (size_t i = 0; i < items_->size(); i += 2) items.push_back((*items_)[i]);
  } else if (text_) {
    if (text_->size() > kLongestCutText) fail("it takes too long a text apart");
    for (size_t at = 0; at < text_->size(); at += items.back().text().size())
      items.push_back(of_text(text_->substr(at, core::read_utf8(*text_, at).size)));
  } else if (kind_ != Kind::kUndefined) {
    fail("it takes something else for a list");
  }
  return items;
}

int64_t Value::size() const {
  if (text_) return static_cast<int64_t>(count_characters(*text_));
  return kind_ == Kind::kList ? std::ssize(*items_) : std::ssize(items());
}

std::string Value::printed() const {
  if (kind_ == Kind::kUndefined) return "";
  if (kind_ == Kind::kNone) return "None";
  if (kind_ == Kind::kBool) return number_ != 0 ? "True" : "False";
  if (items_) return to_python(*this);
  return kind_ == Kind::kNumber ? std::to_string(number_) : text();
}

bool Value::equals(const Value& other) const {  // NOLINT(misc-no-recursion): to kDeepestValue
  const auto is_numeric = [](Kind kind) { return kind == Kind::kBool || kind == Kind::kNumber; };
  if (is_numeric(kind_) && is_numeric(other.kind_)) return number_ == other.number_;
  if (kind_ != other.kind_ || number_ != other.number_ || weight_ != other.weight_) return false;
  if (!items_) return !text_ || *text_ == *other.text_;
  if (items_->size() != other.items_->size()) return false;
  for (size_t i = 0; i < items_->size(); ++i) {
    if (!(*items_)[i].equals((*other.items_)[i])) return false;
  }
  return true;
}

Value Value::at(const Value& key) const {
  if (kind_ == Kind::kUndefined) throw Undefined("it looks into something that is not defined");
  if (kind_ == Kind::kDict) {
    for (size_t end = items_->size(); end > 0; end -= 2) {
      if ((*items_)[end - 2].equals(key)) return (*items_)[end - 1];
    }
  }
  if (kind_ == Kind::kDict || key.kind_ != Kind::kNumber) return {};
  const int64_t index = key.number_ < 0 ? key.number_ + size() : key.number_;
  if (index < 0 || index >= size()) return {};
  return text_ ? slice(of_number(index), of_number(index + 1), {})
               : (*items_)[static_cast<size_t>(index)];
}

Value Value::slice(const Value& start, const Value& stop, const Value& step) const {
  const int64_t size = this->size();
  std::vector<size_t> starts;  // of a text's characters, and its end
  for (size_t at = 0; text_ && at <= text_->size(); ++at) {
    if (core::starts_character((*text_)[at])) starts.push_back(at);
  }
  const std::vector<Value> all = text_ ? std::vector<Value>() : items();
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
      const size_t at = starts[static_cast<size_t>(i)];
      text.append(*text_, at, starts[static_cast<size_t>(i) + 1] - at);
    } else {
      kept.push_back(all[static_cast<size_t>(i)]);
    }
  }
  return text_ ? of_text(std::move(text)) : of_list(std::move(kept));
}

bool Value::contains(const Value& part) const {
  if (text_) return find_text(*text_, part.text()) != std::string::npos;
  if (kind_ == Kind::kDict) return at(part).kind_ != Kind::kUndefined;
  return std::ranges::any_of(items(), [&](const Value& item) { return item.equals(part); });
}

Value Value::combined(std::string_view sign, const Value& right) const {
  if (sign == "==" || sign == "!=") return of_bool(equals(right) == (sign == "=="));
  if (sign == "in") return of_bool(right.contains(*this));
  if (sign == "~") return of_text(printed() + right.printed());
  if (sign == "+" && text_) return of_text(*text_ + right.text());
  if (sign == "*" && text_) return repeated(*text_, right.number());
  if (sign != "+" || kind_ != Kind::kList) return arithmetic(sign, number(), right.number());
  std::vector<Value> both = *items_;
  for (const Value& item : right.items()) both.push_back(item);
  return of_list(std::move(both));
}

}  // namespace thimble::tools::jinja
