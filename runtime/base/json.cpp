#include "runtime/base/json.hpp"

#include <algorithm>

#include "runtime/base/utf8.hpp"

namespace thimble::core {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

size_t skip_space(std::string_view text, size_t at) {
  return std::min(text.find_first_not_of(" \n\r\t", at), text.size());
}

// Where the value that starts at `at` ends. The text is valid.
size_t end_of_value(std::string_view text, size_t at) {
  if (text[at] != '"' && text[at] != '[' && text[at] != '{') {
    return std::min(text.find_first_of(",]} \n\r\t", at), text.size());
  }
  size_t depth = 0;
  do {
    const char letter = text[at++];
    if (letter == '[' || letter == '{') ++depth;
    if (letter == ']' || letter == '}') --depth;
    if (letter != '"') continue;
    while (text[at] != '"') at += text[at] == '\\' ? 2U : 1U;
    ++at;
  } while (depth > 0);
  return at;
}

class JsonChecker {
 public:
  explicit JsonChecker(std::string_view text) : text_(text) {}

  bool is_one_value() {
    do {
      if (!take_key_if_due() || !take_value_or_opening()) return false;
    } while (!has_ended());
    return depth_ == 0 && skip_space(text_, at_) == text_.size();
  }

 private:
  [[nodiscard]] bool is_in_object() const { return depth_ > 0 && (objects_ & 1U) != 0; }

  bool take(char letter) {
    at_ = skip_space(text_, at_);
    if (at_ == text_.size() || text_[at_] != letter) return false;
    ++at_;
    return true;
  }

  bool take_escape() {
    if (at_ == text_.size()) return false;
    const char letter = text_[at_++];
    if (letter != 'u') return kEscapeLetters.find(letter) != kNotFound;
    for (int digit = 0; digit < 4; ++digit, ++at_) {
      if (at_ == text_.size() || hex_value(text_[at_]) < 0) return false;
    }
    return true;
  }

  bool take_rest_of_string() {
    while (at_ < text_.size()) {
      const char letter = text_[at_++];
      if (letter == '"') return true;
      if (static_cast<uint8_t>(letter) < ' ' || (letter == '\\' && !take_escape())) return false;
    }
    return false;
  }

  bool take_key_if_due() {
    return !is_in_object() || (take('"') && take_rest_of_string() && take(':'));
  }

  bool take_value_or_opening() {
    has_opened_ = false;
    if (take('"')) return take_rest_of_string();
    if (const bool is_object = take('{'); is_object || take('[')) {
      if (depth_ == kMaxJsonDepth) return false;
      if (take(is_object ? '}' : ']')) return true;
      ++depth_;
      objects_ = objects_ << 1U | (is_object ? 1U : 0U);
      has_opened_ = true;
      return true;
    }
    for (const std::string_view word : {"true", "false", "null"}) {
      if (!has_prefix(slice(text_, at_), word)) continue;
      at_ += word.size();
      return true;
    }
    JsonNumber number;
    while (at_ < text_.size() && number.take(text_[at_])) ++at_;
    return number.is_whole();
  }

  // Takes closing brackets, and then a comma if there is one. True if no member has to follow.
  bool has_ended() {
    if (has_opened_) return false;
    for (; depth_ > 0 && take(is_in_object() ? '}' : ']'); --depth_) objects_ >>= 1U;
    return depth_ == 0 || !take(',');
  }

  std::string_view text_;
  size_t at_ = 0;
  size_t depth_ = 0;
  uint64_t objects_ = 0;  // a bit for each open container, with the innermost lowest
  bool has_opened_ = false;
};

// Of two keys of one object. Equal ones stay in their order.
bool sorts_before(Json first, Json second) {
  const auto next_lower = [](JsonCharacters& characters) {
    const uint32_t code = characters.next();
    return code >= 'A' && code <= 'Z' ? code | 0x20U : code;
  };
  JsonCharacters left = first.characters();
  JsonCharacters right = second.characters();
  while (!left.at_end() && !right.at_end()) {
    const uint32_t left_code = next_lower(left);
    const uint32_t right_code = next_lower(right);
    if (left_code != right_code) return left_code < right_code;
  }
  if (left.at_end() != right.at_end()) return left.at_end();
  return first.text().data() < second.text().data();
}

}  // namespace

uint32_t JsonCharacters::take_hex_escape() {
  uint32_t code = 0;
  for (const char digit : slice(rest_, 2, 6))
    code = code << 4U | static_cast<uint32_t>(hex_value(digit));
  rest_.remove_prefix(6);
  return code;
}

uint32_t JsonCharacters::next() {
  if (rest_[0] != '\\') {
    const Utf8Char character = read_utf8(rest_, 0);
    rest_.remove_prefix(character.size);
    return character.code_point;
  }
  if (rest_[1] != 'u') {
    const char character = kEscapedCharacters[kEscapeLetters.find(rest_[1])];
    rest_.remove_prefix(2);
    return static_cast<uint32_t>(character);
  }
  const uint32_t first = take_hex_escape();
  if (first < 0xD800 || first > 0xDFFF) return first;
  if (first < 0xDC00 && has_prefix(rest_, "\\u")) {
    JsonCharacters after = *this;
    if (const uint32_t second = after.take_hex_escape(); second >> 10U == 0xDC00 >> 10U) {
      *this = after;
      return 0x10000 + ((first & 0x3FFU) << 10U | (second & 0x3FFU));
    }
  }
  return 0xFFFD;
}

bool Json::parse(std::string_view text, Json& value) {
  if (valid_utf8_size(text) != text.size() || !JsonChecker(text).is_one_value()) return false;
  const size_t start = skip_space(text, 0);
  value = Json(slice(text, start, end_of_value(text, start)));
  return true;
}

bool Json::is_true() const {
  if (is_list() || is_object()) return skip_space(text_, 1) + 1 < text_.size();
  if (is_string()) return text_.size() > 2;
  return text_ == "true" || text_.find_first_of("123456789") < text_.find_first_of("eE");
}

JsonCharacters Json::characters() const {
  return JsonCharacters(is_string() ? slice(text_, 1, text_.size() - 1) : std::string_view());
}

bool Json::is(std::string_view text) const {
  JsonCharacters own = characters();
  while (!own.at_end() && !text.empty()) {
    const Utf8Char next = read_utf8(text, 0);
    if (next.code_point != own.next()) return false;
    text.remove_prefix(next.size);
  }
  return is_string() && own.at_end() && text.empty();
}

Json Json::operator[](std::string_view key) const {
  JsonMembers members(*this);
  for (JsonMember member; is_object() && members.next(member);) {
    if (member.key.is(key)) return member.value;
  }
  return {};
}

JsonMembers::JsonMembers(Json container, bool sorts) : container_(container) {
  if (!sorts || !is_object()) return;
  size_t count = 0;
  JsonMember member;
  for (size_t at = 1; count <= kMostSorted && read(at, member);) ++count;
  sorts_ = count <= kMostSorted;
  if (sorts_) at_ = 0;
}

bool JsonMembers::read(size_t& at, JsonMember& member) const {
  const std::string_view text = container_.text();
  if (!is_object() && !container_.is_list()) return false;
  const auto take_value = [&] {
    const size_t start = text.find_first_not_of(",: \n\r\t", at);
    at = end_of_value(text, start);
    return Json(slice(text, start, at));
  };
  if (skip_space(text, at) + 1 == text.size()) return false;
  member.key = is_object() ? take_value() : Json();
  member.value = take_value();
  return true;
}

bool JsonMembers::next(JsonMember& member) {
  if (!sorts_) return read(at_, member);
  JsonMember last;
  if (at_ > 0) read(at_, last);
  member = {};
  JsonMember other;
  for (size_t at = 1; read(at, other);) {
    const bool is_later = !last.key.present() || sorts_before(last.key, other.key);
    if (is_later && (!member.key.present() || sorts_before(other.key, member.key))) member = other;
  }
  const Json given = member.key.present() ? member.key : last.key;
  if (given.present()) at_ = static_cast<size_t>(given.text().data() - container_.text().data());
  return member.key.present();
}

bool JsonNumber::take(char letter) {
  using enum Part;
  Part next = kStart;
  if (letter >= '0' && letter <= '9') {
    if (part_ <= kSign) next = letter == '0' ? kZero : kDigits;
    if (part_ == kDigits) next = kDigits;
    if (part_ == kPoint || part_ == kFraction) next = kFraction;
    if (part_ >= kExponent) next = kExponentDigits;
  }
  if (letter == '-' && part_ == kStart) next = kSign;
  if (letter == '.' && (part_ == kZero || part_ == kDigits)) next = kPoint;
  if ((letter == 'e' || letter == 'E') && is_whole() && part_ < kExponent) next = kExponent;
  if ((letter == '-' || letter == '+') && part_ == kExponent) next = kExponentSign;
  if (next != kStart) part_ = next;
  return next != kStart;
}

bool JsonNumber::is_whole() const {
  using enum Part;
  return part_ == kZero || part_ == kDigits || part_ == kFraction || part_ == kExponentDigits;
}

}  // namespace thimble::core
