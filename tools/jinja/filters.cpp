#include "tools/jinja/filters.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <optional>

#include "runtime/base/utf8.hpp"
#include "tools/jinja/printing.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools::jinja {
namespace {

using ValueKind = Value::Kind;

// The arguments in the order of these parameters. One that is not given is undefined.
std::vector<Value> bind_arguments(std::string_view function, Arguments arguments,
                                  std::initializer_list<std::string_view> parameters) {
  std::vector<Value> bound(parameters.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view name = arguments[i].name;
    const size_t place =
        name.empty()
            ? i
            : static_cast<size_t>(std::ranges::find(parameters, name) - parameters.begin());
    if (place >= bound.size()) fail("it gives `", function, "` an argument that is not known");
    bound[place] = arguments[i].value;
  }
  return bound;
}

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

std::vector<Value> split(const std::string& text, const std::string& separator,
                         const Value& most_cuts) {
  if (separator.empty()) fail("it splits at an empty string");
  std::vector<Value> parts;
  for (size_t at = 0; at <= text.size();) {
    const bool is_rest = most_cuts.is_defined() && std::ssize(parts) == most_cuts.number();
    const size_t end =
        is_rest ? text.size() : std::min(find_text(text, separator, at), text.size());
    parts.push_back(Value::of_text(text.substr(at, end - at)));
    at = end + separator.size();
  }
  return parts;
}

Value joined(const std::vector<Value>& parts, const std::string& separator) {
  std::string text;
  for (const Value& part : parts) {
    text += (&part == parts.data() ? "" : separator) + part.printed();
    if (text.size() > kHeaviest) break;
  }
  return Value::of_text(std::move(text));
}

Value strip(std::string_view name, std::string_view text, const Value& letters) {
  std::string_view inner = core::trimmed(text);
  if (letters.is_defined()) {
    const std::string& set = letters.text();
    if (set.size() > 128 || std::ranges::any_of(set, [](unsigned char c) { return c >= 0x80; }))
      fail("it strips too many letters, or some that are not ASCII");
    inner = text.substr(std::min(text.find_first_not_of(set), text.size()));
    inner = inner.substr(0, inner.find_last_not_of(set) + 1);
  }
  if (inner.empty()) return Value::of_text("");
  return Value::of_text(std::string(name == "rstrip" ? text.begin() : inner.begin(),
                                    name == "lstrip" ? text.end() : inner.end()));
}

Value change_case(std::string_view name, std::string_view text) {
  std::string changed;
  bool starts_word = true;
  for (size_t at = 0; at < text.size();) {
    const core::Utf8Char next = core::read_utf8(text, at);
    const auto code = static_cast<int32_t>(next.code_point);
    const bool is_upper = name == "upper" || (name == "capitalize" && at == 0) ||
                          (name.starts_with("title") && starts_word);
    std::array<uint8_t, 4> bytes{};
    const auto size = utf8proc_encode_char(
        is_upper ? utf8proc_toupper(code) : utf8proc_tolower(code), bytes.data());
    changed.append(bytes.begin(), bytes.begin() + size);
    // A word starts after one of a few signs for the filter, and after any but a letter for Python.
    starts_word = name == "title" ? text.substr(at, 1).find_first_of(" \t\n\r-({[<") == 0
                                  : utf8proc_toupper(code) == utf8proc_tolower(code);
    at += next.size;
  }
  return Value::of_text(std::move(changed));
}

std::optional<Value> apply_to_text(std::string_view name, const Value& subject, Arguments given) {
  if (is_one_of(name, {"trim", "strip", "lstrip", "rstrip"}))
    return strip(name, subject.printed(), bind_arguments(name, given, {"chars"})[0]);
  if (is_one_of(name, {"lower", "upper", "capitalize", "title"}))
    return change_case(name, subject.printed());
  if (name == "string" || name == "safe") return Value::of_text(subject.printed());
  if (name == "startswith" || name == "endswith") {
    const std::string part = bind_arguments(name, given, {""})[0].text();
    const std::string& text = subject.text();
    return Value::of_bool(name == "startswith" ? text.starts_with(part) : text.ends_with(part));
  }
  if (name == "split") {
    const std::vector<Value> bound = bind_arguments(name, given, {"sep", "maxsplit"});
    return Value::of_list(split(subject.text(), bound[0].text(), bound[1]));
  }
  if (name == "replace") {
    const std::vector<Value> bound = bind_arguments(name, given, {"old", "new", "count"});
    return joined(split(subject.printed(), bound[0].text(), bound[2]), bound[1].text());
  }
  return std::nullopt;
}

// select, reject, selectattr and rejectattr.
Value selection(std::string_view name, const Value& list, Arguments given) {
  const size_t keys = name.ends_with("attr") ? 1 : 0;
  if (given.size() < keys) fail("it gives `", name, "` no attribute");
  const Arguments test = given.subspan(keys);
  std::vector<Value> kept;
  for (const Value& item : list.items()) {
    const Value tested = keys == 0 ? item : item.at(given[0].value);
    const bool has_passed =
        test.empty() ? tested.is_true() : passes(test[0].value.text(), tested, test.subspan(1));
    if (has_passed == name.starts_with("select")) kept.push_back(item);
  }
  return Value::of_list(std::move(kept));
}

// Its pairs, by their keys in lower case.
Value sorted_pairs(const Value& dictionary) {
  std::vector<std::pair<std::string, Value>> keyed;
  for (const Value& key : dictionary.items())
    keyed.emplace_back(change_case("lower", key.text()).text(),
                       Value::of_list({key, dictionary.at(key)}));
  std::ranges::stable_sort(keyed, {}, &std::pair<std::string, Value>::first);
  std::vector<Value> pairs(keyed.size());
  std::ranges::transform(keyed, pairs.begin(), &std::pair<std::string, Value>::second);
  return Value::of_list(std::move(pairs));
}

Value as_json(const Value& subject, Arguments given) {
  const std::vector<Value> bound =
      bind_arguments("tojson", given, {"ensure_ascii", "indent", "separators", "sort_keys"});
  if (bound[0].is_true() || bound[3].is_true()) fail("it has `tojson` escape or sort");
  JsonLayout layout;
  if (bound[1].is_true())
    layout = {static_cast<size_t>(std::clamp<int64_t>(bound[1].number(), 0, 16)), ","};
  if (bound[2].is_true()) {
    layout.comma = bound[2].at(Value::of_number(0)).text();
    layout.colon = bound[2].at(Value::of_number(1)).text();
  }
  return Value::of_text(to_json(subject, layout));
}

std::optional<Value> apply_to_items(std::string_view name, const Value& subject, Arguments given) {
  if (is_one_of(name, {"select", "reject", "selectattr", "rejectattr"}))
    return selection(name, subject, given);
  if (name == "join")
    return joined(subject.items(), bind_arguments(name, given, {"d"})[0].printed());
  if (name == "map" && given.size() == 1 && given[0].name == "attribute") {
    std::vector<Value> items = subject.items();
    for (Value& item : items) item = item.at(given[0].value);
    return Value::of_list(std::move(items));
  }
  if (name == "map" && given.size() == 1) {
    std::vector<Value> items = subject.items();
    for (Value& item : items) {
      const std::optional<Value> changed = apply_to_text(given[0].value.text(), item, {});
      if (!changed) return std::nullopt;
      item = *changed;
    }
    return Value::of_list(std::move(items));
  }
  if (!given.empty()) return std::nullopt;
  if (name == "dictsort") return sorted_pairs(subject);
  if ((name == "min" || name == "max") && subject.size() > 0) {
    const std::vector<Value> items = subject.items();
    return name == "min" ? std::ranges::min(items, {}, &Value::number)
                         : std::ranges::max(items, {}, &Value::number);
  }
  if (name == "length" || name == "count") return Value::of_number(subject.size());
  if (name == "list" || name == "keys") return Value::of_list(subject.items());
  if (name == "reverse") return subject.slice({}, {}, Value::of_number(-1));
  if (name == "first" || name == "last")
    return Value::of_list(subject.items()).at(Value::of_number(name == "first" ? 0 : -1));
  if (name == "items" || name == "values") {
    std::vector<Value> items = subject.items();
    for (Value& key : items)
      key = name == "values" ? subject.at(key) : Value::of_list({key, subject.at(key)});
    return Value::of_list(std::move(items));
  }
  return std::nullopt;
}

}  // namespace

Value call_method(std::string_view name, const Value& subject, Arguments arguments) {
  if (name == "join")
    return joined(bind_arguments(name, arguments, {""})[0].items(), subject.text());
  if (name == "title") return change_case("title method", subject.text());
  if (name == "count") fail("it uses the method `count`");
  // The others do what the filters of their names do.
  return apply_filter(name, subject, arguments);
}

Value apply_filter(std::string_view name, const Value& subject, Arguments arguments) {
  if (name == "default" || name == "d") {
    const std::vector<Value> bound = bind_arguments(name, arguments, {"default_value", "boolean"});
    const bool is_missing = !subject.is_defined() || (bound[1].is_true() && !subject.is_true());
    if (!is_missing) return subject;
    return arguments.empty() ? Value::of_text("") : bound[0];
  }
  if (name == "get" && subject.kind() == ValueKind::kDict) {
    const std::vector<Value> bound = bind_arguments(name, arguments, {"", ""});
    if (subject.contains(bound[0])) return subject.at(bound[0]);
    return arguments.size() > 1 ? bound[1] : Value::none();
  }
  if (name == "tojson") return as_json(subject, arguments);
  if (name == "int" && arguments.empty()) return Value::of_number(subject.number());
  if (std::optional<Value> result = apply_to_text(name, subject, arguments)) return *result;
  if (std::optional<Value> result = apply_to_items(name, subject, arguments)) return *result;
  fail("it uses `", name, '`');
}

bool passes(std::string_view test, const Value& subject, Arguments arguments) {
  const ValueKind kind = subject.kind();
  if (arguments.size() == 1) {
    const Value& other = arguments[0].value;
    if (test == "sameas") return kind == other.kind() && subject.equals(other);
    if (is_one_of(test, {"equalto", "eq", "=="})) return subject.equals(other);
    if (test == "ne" || test == "!=") return !subject.equals(other);
    if (test == "in") return other.contains(subject);
  }
  if (test == "defined" || test == "undefined") return subject.is_defined() == (test == "defined");
  if (test == "true" || test == "false")
    return kind == ValueKind::kBool && subject.is_true() == (test == "true");
  if (test == "iterable" || test == "sequence") {
    return kind == ValueKind::kString || kind == ValueKind::kList || kind == ValueKind::kDict ||
           kind == ValueKind::kUndefined;
  }
  if (test == "even" || test == "odd") return (subject.number() % 2 == 0) == (test == "even");
  if (test == "none") return kind == ValueKind::kNone;
  if (test == "string") return kind == ValueKind::kString;
  if (test == "mapping") return kind == ValueKind::kDict;
  if (test == "boolean") return kind == ValueKind::kBool;
  if (test == "float") return false;  // no value is one
  if (test == "integer") return kind == ValueKind::kNumber;
  if (test == "number") return kind == ValueKind::kNumber || kind == ValueKind::kBool;
  fail("it uses `is ", test, '`');
}

}  // namespace thimble::tools::jinja
