#include "runtime/reply/value_reader.hpp"

#include <algorithm>
#include <utility>

namespace thimble::core {
namespace {

// The arguments themselves are one more level.
constexpr uint8_t kMostDepth = THIMBLE_GRAMMAR_DEPTH - 1;

struct Word {
  const char* spelling;
  const char* json;
};
constexpr std::array<Word, 6> kWords = {{{"true", "true"},
                                         {"false", "false"},
                                         {"null", "null"},
                                         {"True", "true"},
                                         {"False", "false"},
                                         {"None", "null"}}};

}  // namespace

bool ValueReader::is_quote(Symbol symbol) const {
  if (syntax_.quote_marker != kNoSymbol) return symbol == syntax_.quote_marker;
  return symbol == '"' || (symbol == '\'' && !syntax_.is_strict_json);
}

JsonOutput::Escapes ValueReader::escapes() const {
  if (is_marker(quote_)) return JsonOutput::Escapes::kNone;
  return syntax_.is_strict_json ? JsonOutput::Escapes::kJson : JsonOutput::Escapes::kPython;
}

Reading ValueReader::read(Symbol symbol, JsonOutput& out) {
  const Reading reading = read_once(symbol, out);
  // What a number passes on may be its container's.
  return reading == Reading::kPassedOn && depth_ > 0 ? read_once(symbol, out) : reading;
}

Reading ValueReader::read_once(Symbol symbol, JsonOutput& out) {
  const auto letter = static_cast<char>(symbol);
  switch (state_) {
    case State::kBeforeValue:
    case State::kBeforeKey: return taken_if(begin_member(symbol, out));
    case State::kString: return taken_if(read_string(symbol, out));
    case State::kAfterQuote:
      if (std::ranges::count(syntax_.followers, symbol) == 0) {
        return taken_if(settle_in_string(out) && read_string(symbol, out));
      }
      state_ = State::kAfterValue;
      return out.put("\"") ? Reading::kPassedOn : Reading::kRefused;
    case State::kBareKey:
      if (symbol != ':' || !out.is_between_characters() || !out.would_take('"')) {
        return taken_if(out.put_content(symbol, JsonOutput::Escapes::kNone));
      }
      return taken_if(out.put("\"") && end_key(out));
    case State::kBeforeColon: return taken_if(symbol == ':' && end_key(out));
    case State::kNumber:
      if (!is_marker(symbol) && number_.take(letter)) return taken_if(out.put({&letter, 1}));
      state_ = State::kAfterValue;
      return number_.is_whole() ? Reading::kPassedOn : Reading::kRefused;
    case State::kWord:
      if (symbol != static_cast<Symbol>(*rest_of_word_)) return Reading::kRefused;
      if (*++rest_of_word_ == '\0') state_ = State::kAfterValue;
      return Reading::kTaken;
    case State::kAfterValue:
      return depth_ == 0 ? Reading::kPassedOn : taken_if(read_separator(symbol, out));
  }
  return Reading::kRefused;
}

bool ValueReader::end_key(JsonOutput& out) {
  state_ = State::kBeforeValue;
  return out.put(": ");
}

bool ValueReader::begin_member(Symbol symbol, JsonOutput& out) {
  if (symbol == ' ') return depth_ > 0 && !std::exchange(has_space_, true);
  has_space_ = false;
  if (std::exchange(may_close_, false) && (symbol == '}' || symbol == ']')) {
    return read_separator(symbol, out);
  }
  is_key_ = state_ == State::kBeforeKey;
  if (is_quote(symbol)) {
    quote_ = symbol;
    state_ = State::kString;
    return out.put("\"");
  }
  if (!is_key_) return begin_value(symbol, out);
  state_ = State::kBareKey;
  return syntax_.quote_marker != kNoSymbol && out.put("\"") &&
         out.put_content(symbol, JsonOutput::Escapes::kNone);
}

bool ValueReader::begin_value(Symbol symbol, JsonOutput& out) {
  if (is_marker(symbol)) return false;
  const auto letter = static_cast<char>(symbol);
  if (letter == '{' || letter == '[') {
    objects_ = objects_ << 1U | (letter == '{' ? 1U : 0U);
    state_ = letter == '{' ? State::kBeforeKey : State::kBeforeValue;
    may_close_ = true;
    return depth_++ < kMostDepth && out.put({&letter, 1});
  }
  for (const Word& word : kWords) {
    if (word.spelling[0] != letter) continue;
    rest_of_word_ = word.spelling + 1;
    state_ = State::kWord;
    return out.put(word.json);
  }
  number_ = {};
  state_ = State::kNumber;
  return number_.take(letter) && out.put({&letter, 1});
}

bool ValueReader::read_string(Symbol symbol, JsonOutput& out) {
  if (symbol != quote_ || !out.is_between_characters()) return out.put_content(symbol, escapes());
  if (depth_ == 0 && syntax_.followers[0] != kNoSymbol) {
    state_ = State::kAfterQuote;
    return out.would_take('"') || settle_in_string(out);
  }
  state_ = is_key_ ? State::kBeforeColon : State::kAfterValue;
  return out.put("\"");
}

bool ValueReader::settle_in_string(JsonOutput& out) {
  if (state_ != State::kAfterQuote) return state_ == State::kString;
  state_ = State::kString;
  return out.put_content(quote_, escapes());
}

bool ValueReader::read_separator(Symbol symbol, JsonOutput& out) {
  if (symbol == ',') {
    state_ = is_in_object() ? State::kBeforeKey : State::kBeforeValue;
    return out.put(", ");
  }
  const char bracket = is_in_object() ? '}' : ']';
  --depth_;
  objects_ >>= 1U;
  state_ = State::kAfterValue;
  return symbol == static_cast<Symbol>(bracket) && out.put({&bracket, 1});
}

}  // namespace thimble::core
