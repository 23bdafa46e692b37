#include "runtime/reply/call_reader.hpp"

#include <algorithm>
#include <tuple>

#include "runtime/base/utf8.hpp"
#include "runtime/model/schema.hpp"

namespace thimble::core {
namespace {

// What may stand before a call or the end of a loose list, and how much of it.
constexpr std::string_view kGapCharacters = ", \n";
constexpr uint8_t kLongestGap = 6;

}  // namespace

CallReader::CallReader(const CallRules& rules) : rules_(&rules) {
  expect({ToolText::CallStart, true},
         {ToolText::NoCall, !rules.must_call && !text(ToolText::NoCall).empty()});
}

std::string_view CallReader::text(ToolText which) const {
  const std::string_view whole = rules_->format.text(which);
  if (which != ToolText::NextCall || !rules_->format.rules().is_loose_list()) return whole;
  return slice(whole, std::min(whole.find_first_not_of(kGapCharacters), whole.size()));
}

void CallReader::skip_trigger() {
  expect({ToolText::CallStart, true}, {});
  matched_ = static_cast<uint8_t>(text(ToolText::Trigger).size());
  if (symbol_at(text(ToolText::CallStart), matched_) == '\n') ++matched_;
}

void CallReader::skip_to_name() { go_on_after(ToolText::CallStart); }

void CallReader::begin_token(char* buffer) { out_.piece = {buffer, 0}; }

bool CallReader::read(Symbol symbol) {
  if (state_ == State::kFixedText) {
    const Reading reading = read_fixed_text(symbol);
    if (reading != Reading::kPassedOn) return reading == Reading::kTaken;
  }
  return state_ == State::kUndecided ? read_undecided(symbol) : read_decided(symbol);
}

bool CallReader::read_decided(Symbol symbol) {
  Reading reading = Reading::kPassedOn;
  while (reading == Reading::kPassedOn) {
    switch (state_) {
      case State::kFixedText: reading = read_fixed_text(symbol); break;
      case State::kName: reading = read_name(symbol); break;
      case State::kKey: reading = read_key(symbol); break;
      case State::kValue:
        reading = value_.read(symbol, out_);
        if (reading == Reading::kPassedOn) expect_after_value();
        break;
      case State::kRawString: return read_raw_string(symbol);
      default: return false;
    }
  }
  return reading == Reading::kTaken;
}

bool CallReader::hold(Symbol symbol) {
  if (is_marker(symbol) || held_size_ == held_.size()) return false;
  held_[held_size_++] = static_cast<char>(symbol);
  return true;
}

// ---- Fixed texts, names and keys ----

void CallReader::expect(Expected first, Expected second) {
  expected_ = {first, second};
  matched_ = 0;
  state_ = State::kFixedText;
}

void CallReader::expect_after_value() {
  expect({ToolText::NextKey, out_.would_take(',')},
         {ToolText::CloseAfterValue, out_.would_take('}')});
}

bool CallReader::skip_gap(Symbol symbol) {
  const auto is_at_gap = [&](const Expected& expected) {
    const bool is_inside_call =
        expected.text > ToolText::CallStart && expected.text < ToolText::NextCall;
    const Symbol next = symbol_at(text(expected.text), matched_);
    return expected.is_possible && !is_inside_call && (next == '{' || next == ']');
  };
  const bool is_gap = rules_->format.rules().is_loose_list() && gap_size_ < kLongestGap &&
                      !is_marker(symbol) &&
                      kGapCharacters.find(static_cast<char>(symbol)) != std::string_view::npos &&
                      std::ranges::any_of(expected_, is_at_gap);
  gap_size_ = is_gap ? gap_size_ + 1 : 0;
  return is_gap;
}

// One text may be the start of the other, and is then taken only when the other cannot go on.
Reading CallReader::read_fixed_text(Symbol symbol) {
  if (skip_gap(symbol)) return Reading::kTaken;
  const bool could_end = may_end();
  const Expected* whole_before = nullptr;
  const Expected* whole_now = nullptr;
  size_t possible = 0;
  for (Expected& expected : expected_) {
    if (!expected.is_possible) continue;
    const std::string_view fixed = text(expected.text);
    if (fixed.size() == matched_) whole_before = &expected;
    expected.is_possible = symbol_at(fixed, matched_) == symbol;
    if (!expected.is_possible) continue;
    ++possible;
    if (fixed.size() == matched_ + width_of(symbol)) whole_now = &expected;
  }
  if (possible > 0) {
    matched_ = static_cast<uint8_t>(matched_ + width_of(symbol));
    return taken_if(possible > 1 || whole_now == nullptr || go_on_after(whole_now->text));
  }
  if (whole_before == nullptr || !go_on_after(whole_before->text)) return Reading::kRefused;
  // Gemma ends its calls with the marker that opens a result.
  return could_end ? taken_if(is_marker(symbol)) : Reading::kPassedOn;
}

bool CallReader::go_on_after(ToolText which) {
  using enum ToolText;
  matched_ = 0;
  held_size_ = which == BeforeValue ? held_size_ : 0;
  switch (which) {
    case CallStart:
    case NextCall: state_ = State::kName; return true;
    case FirstKey:
    case NextKey: state_ = State::kKey; return out_.put(which == FirstKey ? "\"" : ", \"");
    case BeforeValue:
      if (!out_.put(": ")) return false;
      begin_value();
      return true;
    case CloseAfterName:
    case CloseAfterValue: {
      ++ended_;
      const bool may_go_on = !rules_->one_call && !text(NextCall).empty();
      expect({NextCall, may_go_on}, {CallsEnd, true});
      if (!may_go_on && text(CallsEnd).empty()) state_ = State::kFinished;
      return out_.put("}");
    }
    default: state_ = State::kFinished; return true;
  }
}

Reading CallReader::read_name(Symbol symbol) {
  const std::span<const thimble_tool> tools = rules_->tools;
  const std::string_view so_far(tools[named_].name, matched_);
  const thimble_tool* whole = nullptr;
  for (const thimble_tool& tool : tools) {
    if (tool.is_disabled || !has_prefix(tool.name, so_far)) continue;
    if (tool.name[matched_] == '\0') {
      whole = &tool;
    } else if (static_cast<Symbol>(tool.name[matched_]) == symbol) {
      named_ = static_cast<uint32_t>(&tool - tools.data());
      ++matched_;
      return Reading::kTaken;
    }
  }
  // A step reports on one call, so one token may not reach from a call's arguments into the next's.
  if (whole == nullptr || out_.piece.size > 0) return Reading::kRefused;
  tool_ = static_cast<uint32_t>(whole - tools.data());
  ++begun_;
  out_.grammar.reset();
  if (whole->grammar != nullptr) {
    out_.grammar = Matcher(GrammarTable({whole->grammar, whole->grammar_words}));
  }
  if (!out_.put("{")) return Reading::kRefused;
  expect({ToolText::FirstKey, whole->parameters != nullptr && out_.would_take('"')},
         {ToolText::CloseAfterName, out_.would_take('}')});
  return Reading::kPassedOn;
}

// A key ends with the first symbol of BeforeValue, unless the grammar has it go on.
Reading CallReader::read_key(Symbol symbol) {
  if (symbol == symbol_at(text(ToolText::BeforeValue), 0) && out_.is_between_characters() &&
      out_.would_take('"')) {
    expect({ToolText::BeforeValue, true}, {});
    return out_.put("\"") ? Reading::kPassedOn : Reading::kRefused;
  }
  std::ignore = hold(symbol);
  const bool is_raw = rules_->format.rules().raw_strings();
  return taken_if(
      symbol >= ' ' && (is_raw || symbol != '"' || !out_.is_between_characters()) &&
      out_.put_content(symbol, is_raw ? JsonOutput::Escapes::kNone : JsonOutput::Escapes::kJson));
}

// ---- Values ----

void CallReader::begin_value() {
  const Symbol quote = symbol_at(text(ToolText::Quote), 0);
  const bool has_quotes = quote != kNoSymbol;
  const bool is_raw = rules_->format.rules().raw_strings();
  ValueSyntax syntax{.is_strict_json = !is_raw};
  if (has_quotes && is_marker(quote)) {
    syntax.quote_marker = quote;
  } else if (has_quotes && is_raw) {
    syntax.followers = {symbol_at(text(ToolText::NextKey), 0),
                        symbol_at(text(ToolText::CloseAfterValue), 0)};
  }
  value_ = ValueReader(syntax);
  state_ = State::kValue;
  if (has_quotes) return;
  find_possible_types();
  held_size_ = 0;
  if (may_be_string_) state_ = State::kUndecided;
}

// With no grammar it looks for the type of the key, which is held.
void CallReader::find_possible_types() {
  may_be_string_ = out_.would_take('"');
  may_be_other_ = true;
  Json schema;
  if (out_.grammar || !Json::parse(current_tool().parameters, schema)) return;
  const Json type = schema["properties"][held()]["type"];
  if (!type.is_string()) return;
  may_be_string_ = type.is("string");
  may_be_other_ = !may_be_string_;
}

// It holds what may yet be CDATA's start, or a number or a word that is the whole value.
bool CallReader::read_undecided(Symbol symbol) {
  if (rules_->format.rules().has_cdata() && has_prefix(kCdataStart, held()) &&
      symbol == symbol_at(kCdataStart, held_size_)) {
    return hold(symbol) && (held() != kCdataStart || begin_raw_string(true));
  }
  ValueReader value = value_;
  JsonOutput out = out_;
  const Symbol first = held_size_ > 0 ? static_cast<uint8_t>(held_[0]) : symbol;
  Reading reading = taken_if(may_be_other_ && first != '"' && first != '\'');
  for (size_t at = 0; at <= held_size_ && reading == Reading::kTaken; ++at) {
    reading = value.read(at < held_size_ ? static_cast<uint8_t>(held_[at]) : symbol, out);
  }
  const bool has_ended = reading == Reading::kPassedOn &&
                         symbol == symbol_at(raw_string_end(), 0) &&
                         (out.would_take(',') || out.would_take('}'));
  if (has_ended || (reading == Reading::kTaken && value.is_in_container())) {
    value_ = value;
    out_ = out;
    state_ = State::kValue;
    return !has_ended || read_decided(symbol);
  }
  if (reading == Reading::kTaken && hold(symbol)) return true;
  return begin_raw_string(false) && put_raw(held()) && read_raw_string(symbol);
}

bool CallReader::begin_raw_string(bool is_cdata) {
  state_ = State::kRawString;
  is_cdata_ = is_cdata;
  matched_ = 0;
  return out_.put("\"");
}

// As much as the two texts that can follow have in common.
std::string_view CallReader::raw_string_end() const {
  if (state_ == State::kRawString && is_cdata_) return kCdataEnd;
  const std::string_view next = text(ToolText::NextKey);
  const std::string_view close = text(ToolText::CloseAfterValue);
  size_t size = 0;
  while (size < next.size() && symbol_at(next, size) == symbol_at(close, size)) {
    size += width_of(symbol_at(next, size));
  }
  return slice(next, 0, size);
}

bool CallReader::put_raw(std::string_view text) {
  for (size_t at = 0; at < text.size(); ++at) {
    if (!out_.put_content(symbol_at(text, at), JsonOutput::Escapes::kNone)) return false;
  }
  return true;
}

// What has matched the string's end is held back, and is content after all if the match fails.
bool CallReader::read_raw_string(Symbol symbol) {
  const std::string_view end = raw_string_end();
  const auto may_close = [&] { return out_.is_between_characters() && out_.would_take('"'); };
  std::string_view matched = slice(end, 0, matched_);
  while (!has_prefix(end, matched) || symbol_at(end, matched.size()) != symbol || !may_close()) {
    if (matched.empty()) {
      matched_ = 0;
      return out_.put_content(symbol, JsonOutput::Escapes::kNone);
    }
    if (!out_.put_content(symbol_at(matched, 0), JsonOutput::Escapes::kNone)) return false;
    matched.remove_prefix(1);
  }
  matched_ = static_cast<uint8_t>(matched.size() + width_of(symbol));
  if (matched_ < end.size()) return true;
  if (!out_.put("\"")) return false;
  expect_after_value();
  if (is_cdata_) return true;
  // One of the two texts may be no longer than what they share.
  matched_ = static_cast<uint8_t>(end.size() - width_of(symbol));
  return read_fixed_text(symbol) == Reading::kTaken;
}

// ---- Looking ahead ----

bool CallReader::may_end() const {
  if (state_ != State::kFixedText) return is_finished();
  const Expected& last = expected_[1];
  return last.is_possible && last.text == ToolText::CallsEnd && text(last.text).size() == matched_;
}

// Takes whatever is held back for a part of a string. False unless it is then in one.
bool CallReader::settle_in_string() {
  switch (state_) {
    case State::kKey: return true;
    case State::kValue: return value_.settle_in_string(out_);
    case State::kUndecided: return begin_raw_string(false) && put_raw(held());
    case State::kRawString: return put_raw(slice(raw_string_end(), 0, matched_));
    default: return false;
  }
}

Lookahead CallReader::plain_tokens() const {
  CallReader settled = *this;
  settled.begin_token(nullptr);
  if (!settled.settle_in_string()) return {};
  Lookahead ahead = settled.out_.plain_content();
  const auto exclude = [&](Symbol symbol) {
    if (symbol < ahead.is_plain_ascii.size()) ahead.is_plain_ascii[symbol] = false;
  };
  if (state_ == State::kKey) exclude(symbol_at(text(ToolText::BeforeValue), 0));
  if (state_ == State::kValue && settled.out_.piece.size > 0) {
    for (const ToolText next : {ToolText::NextKey, ToolText::CloseAfterValue})
      exclude(symbol_at(text(next), 0));
  }
  if (state_ == State::kUndecided) {
    for (const char opening : {'[', '{', '<'}) exclude(static_cast<uint8_t>(opening));
  }
  if (state_ == State::kUndecided || state_ == State::kRawString) {
    const std::string_view end = settled.raw_string_end();
    for (size_t at = 0; at <= matched_ && at < end.size(); ++at)
      exclude(static_cast<uint8_t>(end[at]));
  }
  // A word that is held back is not like any other.
  if (state_ == State::kUndecided || matched_ > 0) ahead.are_letters_alike = false;
  return ahead;
}

std::string_view CallReader::forced() const {
  if (state_ != State::kFixedText || expected_[0].is_possible == expected_[1].is_possible)
    return {};
  const std::string_view rest =
      slice(text(expected_[expected_[0].is_possible ? 0 : 1].text), matched_);
  return slice(rest, 0, std::min(rest.find(kMarkerEscape), rest.size()));
}

}  // namespace thimble::core
