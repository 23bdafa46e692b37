// The values of a template, and what can be done with them. An operation that is not known, or that
// gets the wrong types, throws a Failure that names it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace thimble::tools::jinja {

// A value never changes, so copies share their content and there are no cycles.
class Value {
 public:
  enum class Kind : uint8_t { kUndefined, kNone, kBool, kNumber, kString, kList, kDict };

  Value() = default;
  static Value none() { return {Kind::kNone, 0}; }
  static Value of_bool(bool flag) { return {Kind::kBool, flag ? 1 : 0}; }
  static Value of_number(int64_t number);
  static Value of_text(std::string text);
  static Value of_list(std::vector<Value> items) { return {Kind::kList, std::move(items)}; }
  // Keys and values in turn. Of equal keys the last counts.
  static Value of_dict(std::vector<Value> items) { return {Kind::kDict, std::move(items)}; }

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is_true() const;
  [[nodiscard]] int64_t number() const;
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] std::span<const Value> items() const;  // of a list; none if undefined
  // Roughly its bytes, with those of all that it holds.
  [[nodiscard]] size_t weight() const { return weight_; }

  [[nodiscard]] std::string printed() const;
  [[nodiscard]] bool equals(const Value& other) const;
  [[nodiscard]] bool passes(std::string_view test) const;
  [[nodiscard]] Value at(const Value& key) const;
  [[nodiscard]] Value with(const Value& key, const Value& value) const;
  [[nodiscard]] Value slice(const Value& start, const Value& stop, const Value& step) const;
  [[nodiscard]] Value combined(std::string_view sign, const Value& right) const;
  // A method or a filter.
  [[nodiscard]] Value call(std::string_view name, std::span<const Value> arguments) const;

 private:
  Value(Kind kind, int64_t number) : kind_(kind), number_(number) {}
  Value(Kind kind, std::vector<Value> items);

  [[nodiscard]] bool contains(const Value& part) const;

  Kind kind_ = Kind::kUndefined;
  int64_t number_ = 0;  // or how deeply lists and dictionaries nest in it
  size_t weight_ = 8;
  std::shared_ptr<const std::string> text_;
  std::shared_ptr<const std::vector<Value>> items_;
};

}  // namespace thimble::tools::jinja
