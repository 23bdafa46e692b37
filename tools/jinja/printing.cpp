#include "tools/jinja/printing.hpp"

#include "tools/util/format.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools::jinja {
namespace {

std::string python_string(std::string_view text) {
  const auto has = [&](char letter) { return text.find(letter) != std::string_view::npos; };
  const char quote = has('\'') && !has('"') ? '"' : '\'';
  std::string printed(1, quote);
  for (const char letter : text) {
    const size_t escape = std::string_view("\n\r\t\\").find(letter);
    if (escape != std::string_view::npos || letter == quote) {
      printed += {'\\', letter == quote ? quote : "nrt\\"[escape]};
    } else if (static_cast<uint8_t>(letter) < ' ') {
      printed += "\\x" + hex(static_cast<uint8_t>(letter), 2);
    } else {
      printed += letter;
    }
  }
  return printed + quote;
}

std::string json_scalar(const Value& value) {
  if (value.kind() == Value::Kind::kString) return json_text(json::string(value.text()));
  if (value.kind() == Value::Kind::kNone) return "null";
  if (value.kind() == Value::Kind::kBool) return value.is_true() ? "true" : "false";
  if (!value.is_defined()) throw Undefined("it writes something that is not defined as JSON");
  return std::to_string(value.number());
}

std::string python_scalar(const Value& value) {
  return value.kind() == Value::Kind::kString ? python_string(value.text()) : value.printed();
}

// NOLINTNEXTLINE(misc-no-recursion): a value's depth is bounded
void append_value(const Value& value, const JsonLayout& layout, std::string (*scalar)(const Value&),
                  size_t depth, std::string& text) {
  if (text.size() > kHeaviest) fail("it makes too long a text");
  const bool is_dict = value.kind() == Value::Kind::kDict;
  if (!is_dict && value.kind() != Value::Kind::kList) {
    text += scalar(value);
    return;
  }
  const std::vector<Value> items = value.items();
  const auto start_line = [&](size_t level) {
    if (layout.indent && !items.empty()) text += '\n' + std::string(*layout.indent * level, ' ');
  };
  text += is_dict ? '{' : '[';
  for (const Value& item : items) {
    if (&item != items.data()) text += layout.comma;
    start_line(depth + 1);
    if (is_dict) text += scalar(item) + layout.colon;
    append_value(is_dict ? value.at(item) : item, layout, scalar, depth + 1, text);
  }
  start_line(depth);
  text += is_dict ? '}' : ']';
}

}  // namespace

std::string to_json(const Value& value, const JsonLayout& layout) {
  std::string text;
  append_value(value, layout, json_scalar, 0, text);
  return text;
}

std::string to_python(const Value& value) {
  std::string text;
  append_value(value, {}, python_scalar, 0, text);
  return text;
}

}  // namespace thimble::tools::jinja
