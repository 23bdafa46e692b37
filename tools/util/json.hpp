// JSON in and out. A value that is read knows where it came from, so that an error can say so.
#pragma once

#include <boost/json/value.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/util/files.hpp"
#include "tools/util/json_parser.hpp"

namespace thimble::tools {

// A view of a value, or of the lack of one. Each accessor throws if the type is wrong.
class JsonView {
 public:
  JsonView(const json::value* value, std::string place) : value_(value), place_(std::move(place)) {}

  // False for null too.
  [[nodiscard]] bool present() const { return value_ != nullptr && !value_->is_null(); }
  [[nodiscard]] bool is_string() const { return present() && value_->is_string(); }
  [[nodiscard]] bool is_array() const { return present() && value_->is_array(); }
  [[nodiscard]] JsonView operator[](std::string_view key) const;
  // Null if there is no value, but not for JSON's null.
  [[nodiscard]] const json::value* get() const { return value_; }
  [[nodiscard]] const std::string& place() const { return place_; }

  [[nodiscard]] std::string_view string() const;
  [[nodiscard]] uint64_t count(uint64_t most = 0xFFFFFFFF) const;
  [[nodiscard]] double number() const;
  [[nodiscard]] bool flag(bool otherwise) const;
  [[nodiscard]] std::string_view string_or(std::string_view otherwise) const {
    return present() ? string() : otherwise;
  }
  [[nodiscard]] uint32_t count_or(uint32_t otherwise) const {
    return present() ? static_cast<uint32_t>(count()) : otherwise;
  }
  [[nodiscard]] double number_or(double otherwise) const {
    return present() ? number() : otherwise;
  }

  // Both are empty if there is no value.
  [[nodiscard]] std::vector<JsonView> items() const;
  [[nodiscard]] std::vector<std::pair<std::string_view, JsonView>> members() const;

  [[noreturn]] void refuse(std::string_view why) const;

 private:
  [[noreturn]] void expected(std::string_view kind) const;

  const json::value* value_;
  std::string place_;
};

class JsonDocument {
 public:
  JsonDocument(std::string_view text, std::string name);
  static JsonDocument read(const Path& path);
  // An empty object if there is no such file.
  static JsonDocument read_if_present(const Path& path);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] JsonView root() const { return {&parsed_.root(), name_ + ":"}; }
  [[nodiscard]] JsonView operator[](std::string_view key) const { return root()[key]; }

 private:
  ParsedJson parsed_;
  std::string name_;
};

// One line on stdout. Unlike Boost's serializer it writes 4.25 and not 4.25E0.
void print_json(const json::value& value);
// Spaced as by Python's json.dumps, and with each number as it was written, or with every digit.
std::string json_text(const json::value& value);

}  // namespace thimble::tools
