#include "runtime/reply/reply_reader.hpp"

#include <algorithm>
#include <tuple>

#include "runtime/base/utf8.hpp"
#include "runtime/chat/declarations.hpp"
#include "runtime/model/schema.hpp"

namespace thimble::core {
namespace {

// Before markup, so much white space is taken for a part of it.
constexpr size_t kMostHeldSpace = 8;
// Under a constraint. Families differ in how many they put after a thought.
constexpr uint8_t kMostLineBreaks = 2;
// So many characters always have room in a token's output, beside all that is held back.
constexpr uint32_t kMostPlainCharacters = 64;

size_t leading_space(std::string_view text) {
  return std::min(text.find_first_not_of(" \n"), text.size());
}

// Gives `read` each symbol of a token, for as long as it takes them. A token that prints nothing
// and is no marker has none.
template <typename Read>
bool read_symbols(const Vocabulary& vocabulary, const ToolFormat& format, Token token, Read read) {
  const std::string_view bytes = vocabulary.printed(token);
  if (bytes.empty() && format.present()) {
    const std::span<const Token> markers = format.markers();
    const auto number = static_cast<size_t>(std::ranges::find(markers, token) - markers.begin());
    if (number < markers.size()) return read(static_cast<Symbol>(kFirstMarkerSymbol + number));
  }
  if (bytes.empty()) return read(kNoSymbol);
  // Neither 0xFE nor the byte that escapes a marker is ever UTF-8.
  return std::ranges::all_of(bytes, [&](char byte) {
    return read(byte == kMarkerEscape ? Symbol{0xFE} : static_cast<uint8_t>(byte));
  });
}

bool read_all(CallReader& calls, std::string_view text) {
  for (size_t at = 0; at < text.size(); at += width_of(symbol_at(text, at))) {
    if (!calls.read(symbol_at(text, at))) return false;
  }
  return true;
}

Status check_table(const uint32_t* words, size_t count) {
  if (words == nullptr) return count == 0 ? Status{} : invalid("the grammar is null");
  return GrammarTable::check({words, count});
}

}  // namespace

Status ReplyRules::check(const Model& model, const thimble_request& request) {
  if (request.tools == nullptr && request.tool_count > 0) return invalid("the tools are null");
  const std::span tools(request.tools, request.tool_count);
  if (request.ignore_end && (request.grammar != nullptr || !tools.empty())) {
    return invalid("a reply with a grammar or tools cannot ignore the end token");
  }
  if (request.grammar != nullptr && !model.vocabulary.present()) {
    return {THIMBLE_UNSUPPORTED, "the model has no tokenizer, so it cannot follow a grammar"};
  }
  THIMBLE_TRY(check_tools(tools));
  if (request.must_call && std::ranges::all_of(tools, &thimble_tool::is_disabled)) {
    return invalid("must_call needs a tool that is not disabled");
  }
  for (const thimble_tool& tool : tools) {
    THIMBLE_TRY(check_table(tool.grammar, tool.grammar_words));
    if (tool.grammar == nullptr) continue;
    if (!Matcher(GrammarTable({tool.grammar, tool.grammar_words})).would_take('{')) {
      return invalid("a tool's grammar is not that of an object");
    }
  }
  return check_table(request.grammar, request.grammar_words);
}

ReplyRules::ReplyRules(const Model& model, const thimble_request& request, const ReplyStart& begun)
    : start(begun), thought_markers(model.chat.rules().thought_markers) {
  if (request.grammar != nullptr) answer = GrammarTable({request.grammar, request.grammar_words});
  start.has_tools = start.has_tools && !request.ignore_end && ToolFormat(model.chat).present();
  if (!start.has_tools) return;
  calls = {ToolFormat(model.chat),
           {request.tools, request.tool_count},
           request.must_call,
           request.one_call};
  const bool has_to_answer = start.follows_result && calls.format.rules().answers_results();
  may_call = !std::ranges::all_of(calls.tools, &thimble_tool::is_disabled) &&
             (request.must_call || !has_to_answer);
}

ReplyReader::ReplyReader(const ReplyRules& rules)
    : rules_(&rules),
      phase_(rules.start.thought == Thought::kOpen ? Phase::kThought : Phase::kAnswer),
      may_think_(rules.start.thought == Thought::kPossible),
      may_call_(rules.may_call),
      has_text_(rules.start.continues_text && rules.start.thought == Thought::kNone) {
  if (rules.answer) grammar_ = Matcher(*rules.answer);
  if (may_call_) calls_ = CallReader(rules.calls);
}

// ---- Reading ----

void ReplyReader::begin_token(Buffers buffers) {
  text_ = {buffers.text, 0};
  calls_.begin_token(buffers.arguments);
}

bool ReplyReader::read(const Vocabulary& vocabulary, Token token, Buffers buffers) {
  begin_token(buffers);
  return read_symbols(vocabulary, rules_->calls.format, token,
                      [&](Symbol symbol) { return read_symbol(symbol); });
}

bool ReplyReader::read_symbol(Symbol symbol) {
  if (phase_ == Phase::kAfterThought) {
    if (symbol == '\n' && (is_free() || count_ < kMostLineBreaks)) {
      ++count_;
      return text_.add("\n");
    }
    phase_ = Phase::kAnswer;
  }
  switch (phase_) {
    case Phase::kThought: return read_thought(symbol);
    case Phase::kAnswer:
      // Llama 3 may put a control token before a call.
      return symbol == kNoSymbol ? is_free() && (has_text_ || may_call_) : read_answer(symbol);
    case Phase::kCalls: return read_call(symbol);
    default: return true;
  }
}

// No thought's end has its first byte twice.
bool ReplyReader::read_thought(Symbol symbol) {
  if (is_marker(symbol)) return true;
  const std::string_view end = rules_->thought_markers.end;
  if (symbol != symbol_at(end, count_)) count_ = 0;
  if (symbol == symbol_at(end, count_)) ++count_;
  if (count_ == end.size()) {
    phase_ = Phase::kAfterThought;
    count_ = 0;
  }
  const auto byte = static_cast<char>(symbol);
  return text_.add({&byte, 1});
}

bool ReplyReader::read_answer(Symbol symbol) {
  if (is_marker(symbol)) held_[held_size_++] = kMarkerEscape;
  held_[held_size_++] =
      static_cast<char>(is_marker(symbol) ? kFirstMarker + (symbol - kFirstMarkerSymbol) : symbol);
  while (held_size_ > 0) {
    const bool may_hold_space = is_free() && rules_->start.has_tools;
    const size_t space = may_hold_space ? leading_space(held()) : 0;
    const std::string_view candidate = slice(held(), space);
    if (candidate.empty()) return space <= kMostHeldSpace || give_held(space);
    const bool has_room = held_size_ + size_t{2} <= held_.size();
    const Opening opening = opening_of(candidate);
    if (opening == Opening::kUnclear && has_room) return true;
    if (opening <= Opening::kUnclear) {
      if (!give_held(space + width_of(symbol_at(candidate, 0)))) return false;
      continue;
    }
    held_size_ = opening == Opening::kMarkup ? static_cast<uint8_t>(space) : 0;
    if (opening == Opening::kMarkup) return true;
    may_think_ = false;
    if (opening != Opening::kThought) return begin_calls(candidate, opening);
    phase_ = Phase::kThought;
    return text_.add(candidate);
  }
  return true;
}

ReplyReader::Opening ReplyReader::opening_of(std::string_view candidate) const {
  Opening found = Opening::kText;
  const auto compare = [&](std::string_view whole, Opening opening) {
    if (found > Opening::kUnclear || !has_prefix(whole, candidate)) return;
    found = whole.size() == candidate.size() ? opening : Opening::kUnclear;
  };
  if (may_think_) compare(rules_->thought_markers.start, Opening::kThought);
  if (!rules_->start.has_tools || (grammar_ && (has_text_ || !may_call_))) return found;
  if (rules_->calls.must_call && found == Opening::kText) return Opening::kCall;
  // An answer that cannot be a call does not start as one.
  if (!may_call_ && !has_text_) return found;
  compare(text(ToolText::Trigger), Opening::kCall);
  compare(text(ToolText::OtherStart), Opening::kOtherCall);
  for (std::string_view tags = text(ToolText::Markup); is_free() && !tags.empty();) {
    const size_t size = std::min(tags.find(' '), tags.size());
    compare(slice(tags, 0, size), Opening::kMarkup);
    tags.remove_prefix(std::min(size + 1, tags.size()));
  }
  return found > Opening::kUnclear ? found : std::max(found, bare_opening_of(candidate));
}

// Small models forget a trigger, and some formats have none. Such a call is known once it has named
// a tool, at the start of a free answer or wherever the format allows it. The start of a loose list
// says enough by itself, since SmolLM2 also copies its prompt's example, with a name that no tool
// has.
ReplyReader::Opening ReplyReader::bare_opening_of(std::string_view candidate) const {
  const schema::ToolRules& format = rules_->calls.format.rules();
  const bool has_trigger = !text(ToolText::Trigger).empty();
  const bool is_in_place = may_call_ && (!has_text_ || (!has_trigger && !format.has_only_calls()));
  if (!(is_in_place || format.is_loose_list()) || (has_trigger && grammar_)) return Opening::kText;
  CallReader trial(rules_->calls);
  trial.skip_trigger();
  if (!read_all(trial, candidate)) return Opening::kText;
  const bool is_call = trial.begun_count() > 0 || (format.is_loose_list() && trial.is_at_name());
  return is_call ? Opening::kBareCall : Opening::kUnclear;
}

// Where no call is allowed, the reply ends in place of one.
bool ReplyReader::begin_calls(std::string_view text, Opening opening) {
  phase_ = may_call_ ? Phase::kCalls : Phase::kEnded;
  if (!may_call_) return true;
  if (opening == Opening::kBareCall) calls_.skip_trigger();
  if (opening != Opening::kOtherCall) return read_all(calls_, text);
  calls_.skip_to_name();
  return true;
}

bool ReplyReader::read_call(Symbol symbol) {
  if (symbol == kNoSymbol || !calls_.read(symbol)) return false;
  // A model that has found no tool to call still owes an answer.
  if (calls_.is_finished() && calls_.begun_count() == 0) {
    may_call_ = false;
    phase_ = has_text_ ? Phase::kEnded : Phase::kAnswer;
  }
  return true;
}

bool ReplyReader::starts_as_a_call(Symbol first) const {
  const bool starts_list = first == '[' && rules_->calls.format.rules().is_loose_list();
  return starts_list || first == symbol_at(text(ToolText::Trigger), 0);
}

// Gives the start of what is held to the answer.
bool ReplyReader::give_held(size_t size) {
  std::string_view given = slice(held(), 0, size);
  const bool is_free_beside_tools = is_free() && rules_->start.has_tools;
  if (is_free_beside_tools && !has_text_) {
    given.remove_prefix(leading_space(given));
    if (!may_call_ && !given.empty() && starts_as_a_call(symbol_at(given, 0))) return false;
  }
  if (rules_->calls.must_call) return false;
  // A marker, which is the last symbol if there is one, prints nothing.
  if (const size_t marker = given.find(kMarkerEscape); marker != std::string_view::npos) {
    if (grammar_ || !has_text_) return false;
    given = slice(given, 0, marker);
  }
  if ((grammar_ && !grammar_->advance(given)) || !text_.add(given)) return false;
  has_text_ |= !given.empty();
  may_think_ &= !has_text_;
  held_size_ = static_cast<uint8_t>(held_size_ - size);
  std::memmove(held_.data(), held_.data() + size, held_size_);
  return true;
}

void ReplyReader::release(bool is_cut_short) {
  const size_t space = leading_space(held());
  const bool may_be_markup = is_cut_short && held_size_ > space + 1 && rules_->start.has_tools;
  std::ignore = give_held(may_be_markup ? space : held_size_);
}

// ---- Looking ahead ----

bool ReplyReader::is_in_grammar() const {
  return phase_ == Phase::kAnswer && grammar_ && held_size_ == 0 &&
         (has_text_ || (!may_think_ && !may_call_));
}

const Matcher* ReplyReader::grammar() const {
  const std::optional<Matcher>& current = phase_ == Phase::kCalls ? calls_.grammar() : grammar_;
  return current && phase_ != Phase::kThought ? &*current : nullptr;
}

bool ReplyReader::is_finished() const {
  if (phase_ == Phase::kCalls) return calls_.is_finished();
  return phase_ == Phase::kEnded || (grammar_ && is_in_grammar() && grammar_->is_finished());
}

bool ReplyReader::may_end() const {
  if (phase_ == Phase::kCalls) return calls_.may_end();
  ReplyReader ended = *this;
  ended.begin_token({});
  if (phase_ == Phase::kThought || !ended.give_held(held_size_))
    return is_free() && phase_ == Phase::kThought;
  if (ended.grammar_) return ended.grammar_->is_complete();
  return ended.has_text_ || may_call_;
}

Lookahead ReplyReader::lookahead() const {
  Lookahead ahead;
  if (phase_ == Phase::kCalls) {
    ahead = calls_.plain_tokens();
  } else if (phase_ == Phase::kThought || (is_free() && (has_text_ || may_call_))) {
    // Free text can be refused only once it has completed an opening, or a thought's end.
    ahead.is_plain_ascii.fill(true);
    ahead.is_plain_beyond_ascii = true;
    ahead.plain_room = kMostPlainCharacters;
    const auto exclude = [&](std::string_view text, bool at_end) {
      const size_t byte =
          text.empty() ? 0xFF : static_cast<uint8_t>(at_end ? text.back() : text[0]);
      if (byte < ahead.is_plain_ascii.size()) ahead.is_plain_ascii[byte] = false;
    };
    exclude(rules_->thought_markers.end, true);
    if (rules_->start.has_tools) {
      exclude(text(ToolText::Trigger), true);
      exclude(text(ToolText::OtherStart), true);
      exclude(text(ToolText::FirstKey), false);
      exclude(text(ToolText::CloseAfterName), false);
    }
  }
  ahead.plain_room = std::min(ahead.plain_room, kMostPlainCharacters);
  for (size_t byte = 0; byte < ahead.may_start.size(); ++byte) {
    ReplyReader trial = *this;
    trial.begin_token({});
    ahead.may_start[byte] = trial.read_symbol(static_cast<Symbol>(std::min<size_t>(byte, 0xFE)));
  }
  return ahead;
}

bool ReplyReader::mask(const Model& model, std::span<float> logits, Token first) const {
  if (grammar_ && is_in_grammar())
    return grammar_->mask(model.vocabulary, model.end_tokens, logits, first);
  struct Asked {
    const ReplyReader& reader;
    const Model& model;
  };
  const Asked asked{*this, model};
  const auto passes = [](const void* user, Token token) {
    const Asked& of = *static_cast<const Asked*>(user);
    if (std::ranges::count(of.model.end_tokens, token) > 0) return of.reader.may_end();
    return ReplyReader(of.reader).read(of.model.vocabulary, token);
  };
  return mask_tokens(model.vocabulary, model.end_tokens, lookahead(), {passes, &asked}, logits,
                     first);
}

std::string_view ReplyReader::forced(std::span<char> room) const {
  if (phase_ == Phase::kCalls) return calls_.forced();
  if (!grammar_ || !is_in_grammar()) return {};
  return {room.data(), Matcher(*grammar_).take_forced(room)};
}

}  // namespace thimble::core
