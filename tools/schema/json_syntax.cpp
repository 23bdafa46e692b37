#include "tools/schema/json_syntax.hpp"

#include <array>
#include <boost/json/serialize.hpp>
#include <functional>
#include <tuple>

#include "runtime/base/utf8.hpp"
#include "tools/util/format.hpp"

namespace thimble::tools {
namespace {

using Node = Automaton::Node;
using Counting = Automaton::Counting;

constexpr uint32_t kMaxIndent = 12;

// Spells the characters of a string: as UTF-8, and as escapes.
class CharacterWriter {
 public:
  explicit CharacterWriter(Automaton& automaton) : a_(automaton) {}

  // The terms apply to a character's first byte. `escapes_ascii` allows \u0041 for an A.
  void write(Node from, std::span<const Language::Step> steps, const Automaton::Terms& terms,
             bool escapes_ascii, Node to) {
    from_ = from;
    terms_ = terms;
    to_ = to;
    escape_ = hex_escape_ = kUnmade;
    for (const Language::Step& step : steps) {
      const auto within = [&](uint32_t low, uint32_t high, const auto& add) {
        if (step.low <= high && step.high >= low)
          add(std::max(low, step.low), std::min(high, step.high));
      };
      const auto raw = [&](uint32_t low, uint32_t high) { add_utf8(low, high); };
      const auto hex = [&](uint32_t low, uint32_t high) { add_hex(low, high); };
      for (const auto& [low, high] : kRaw) within(low, high, raw);
      for (const auto& [character, letter] : kShortEscapes) {
        if (step.low <= character && character <= step.high) a_.byte(escape(), letter, to);
      }
      within(0, escapes_ascii ? 0xFFFF : 0x1F, hex);
      if (!escapes_ascii) within(0x7F, 0xFFFF, hex);
    }
  }

 private:
  static constexpr Node kUnmade = Automaton::kEnd;
  // The characters of a range take equally many bytes.
  static constexpr std::pair<uint32_t, uint32_t> kRaw[] = {
      {' ', '"' - 1}, {'"' + 1, '\\' - 1}, {'\\' + 1, 0x7F},
      {0x80, 0x7FF},  {0x800, 0xFFFF},     {0x10000, kLastCharacter}};
  static constexpr std::pair<uint32_t, char> kShortEscapes[] = {
      {'"', '"'},  {'\\', '\\'}, {'/', '/'},  {'\b', 'b'},
      {'\f', 'f'}, {'\n', 'n'},  {'\r', 'r'}, {'\t', 't'}};

  // A character is a number, whose digits are hexadecimal or are the bytes of UTF-8.
  enum DigitBits : uint8_t { kHexBits = 4, kUtf8Bits = 6 };

  Node escape() {
    if (escape_ == kUnmade) a_.byte(from_, '\\', escape_ = a_.node(), terms_);
    return escape_;
  }

  void add_hex(uint32_t low, uint32_t high) {
    if (hex_escape_ == kUnmade) {
      hex_escape_ = a_.node();
      a_.byte(escape(), 'u', hex_escape_);
    }
    add_digits(hex_escape_, low, high, kHexBits, 3);
  }

  void add_utf8(uint32_t low, uint32_t high) {
    constexpr std::array<uint32_t, 4> kLeads = {0, 0xC0, 0xE0, 0xF0};
    const auto following = static_cast<uint32_t>(core::utf8_size(low) - 1);
    split(low, high, kUtf8Bits, following, [&](uint32_t first, uint32_t last, Node rest) {
      add_bytes(from_, kLeads[following] + first, kLeads[following] + last, rest, terms_);
    });
  }

  void add_bytes(Node from, uint32_t low, uint32_t high, Node to,
                 const Automaton::Terms& terms = {}) {
    if (low <= high)
      a_.bytes(from, static_cast<uint8_t>(low), static_cast<uint8_t>(high), to, terms);
  }

  void add_digits(Node from, uint32_t low, uint32_t high, DigitBits bits, uint32_t following) {
    split(low, high, bits, following, [&](uint32_t first, uint32_t last, Node rest) {
      if (bits == kUtf8Bits) return add_bytes(from, 0x80 + first, 0x80 + last, rest);
      add_bytes(from, '0' + first, '0' + std::min(last, 9U), rest);
      for (const uint32_t zero : {'A' - 10U, 'a' - 10U}) {
        add_bytes(from, zero + std::max(first, 10U), zero + last, rest);
      }
    });
  }

  // Calls `add` for each range of first digits after which the `following` digits are alike.
  void split(uint32_t low, uint32_t high, DigitBits bits, uint32_t following,
             const std::function<void(uint32_t, uint32_t, Node)>& add) {
    const uint32_t shift = uint32_t{bits} * following;
    const uint32_t full = (1U << shift) - 1;
    while (low <= high) {
      const bool has_full_block = (low & full) == 0 && high - low >= full;
      const uint32_t end = has_full_block ? ((high + 1) & ~full) - 1 : std::min(high, low | full);
      add(low >> shift, end >> shift, ending(low & full, end & full, bits, following));
      low = end + 1;
    }
  }

  Node ending(uint32_t low, uint32_t high, DigitBits bits, uint32_t digits) {
    if (digits == 0) return to_;
    const auto [known, is_new] = endings_.try_emplace({low, high, bits, digits, to_});
    if (is_new) add_digits(known->second = a_.node(), low, high, bits, digits - 1);
    return known->second;
  }

  Automaton& a_;
  Node from_ = kUnmade;
  Node to_ = kUnmade;
  Automaton::Terms terms_;
  Node escape_ = kUnmade;
  Node hex_escape_ = kUnmade;
  std::map<std::tuple<uint32_t, uint32_t, DigitBits, uint32_t, Node>, Node> endings_;
};

std::vector<Node> node_for_each_state(Automaton& a, const Language& language) {
  std::vector<Node> nodes(language.states.size());
  for (Node& node : nodes) node = a.node();
  return nodes;
}

// As Python's json.dumps writes what is beyond ASCII, and so as many models have learnt to.
std::string with_escapes(std::string_view text) {
  std::string escaped;
  for (size_t at = 0; at < text.size();) {
    const core::Utf8Char next = core::read_utf8(text, at);
    const uint32_t code = next.code_point;
    if (code < 0x80) {
      escaped += text[at];
    } else if (code < 0x10000) {
      escaped += "\\u" + hex(code, 4);
    } else {
      escaped += "\\u" + hex(0xD800 | (code - 0x10000) >> 10U, 4) + "\\u" +
                 hex(0xDC00 | (code & 0x3FFU), 4);
    }
    at += next.size;
  }
  return escaped;
}

}  // namespace

Node add_gap(Automaton& a, Node next) {
  const Node indent = a.node();
  a.byte(indent, ' ', indent, {{.characters = {0, kMaxIndent - 1}}, Counting::kCharacter});
  a.link(indent, next);
  const Node start = a.node();
  a.byte(start, '\n', indent, {.counting = Counting::kRestartCharacters});
  a.byte(start, ' ', next);
  a.link(start, next);
  return start;
}

Node add_comma(Automaton& a, Node next) {
  const Node start = a.node();
  a.byte(start, ',', add_gap(a, next), {.counting = Counting::kComma});
  return start;
}

Node add_colon(Automaton& a, Node next) {
  const Node space = a.text(" ", next);
  a.link(space, next);
  return a.text(":", space);
}

std::string key_text(std::string_view name) { return json::serialize(json::string_view(name)); }

Node add_key(Automaton& a, std::string_view name, Node next) {
  return a.text(key_text(name), add_colon(a, next));
}

Node add_string(Automaton& a, const Language& language, CountRange length, Node next) {
  const Node start = a.node();
  if (!has_text(language, length, a.budget())) return start;
  const auto viable = viable_counts(language, length, a.budget());
  const std::vector<Node> nodes = node_for_each_state(a, language);
  a.byte(start, '"', nodes[0], {.counting = Counting::kRestartCharacters});
  CharacterWriter characters(a);
  for (size_t state = 0; state < nodes.size(); ++state) {
    if (language.states[state].may_end) {
      a.byte(nodes[state], '"', next, {{.characters = {.least = length.least}}});
    }
    std::map<uint32_t, std::vector<Language::Step>> steps_by_target;
    for (const auto& step : language.states[state].steps) steps_by_target[step.to].push_back(step);
    for (const auto& [to, steps] : steps_by_target) {
      for (const CountRange& after : viable[to]) {
        if (after.most == 0) continue;
        const CountRange before{std::max(after.least, 1U) - 1,
                                after.most - (after.is_bounded() ? 1 : 0)};
        characters.write(nodes[state], steps, {{.characters = before}, Counting::kCharacter},
                         &language == all_texts().get(), nodes[to]);
      }
    }
  }
  return start;
}

Node add_bare(Automaton& a, const Language& language, Node next) {
  if (language.is_empty()) return a.node();
  const std::vector<Node> nodes = node_for_each_state(a, language);
  for (size_t state = 0; state < nodes.size(); ++state) {
    if (language.states[state].may_end) a.link(nodes[state], next);
    for (const auto& [low, high, to] : language.states[state].steps) {
      a.bytes(nodes[state], static_cast<uint8_t>(low), static_cast<uint8_t>(high), nodes[to], {});
    }
  }
  return nodes[0];
}

// A container's brackets are those of a rule here too, as it may share them with an alternative.
Node add_constant(Automaton& a, const json::value& value, Node next) {
  if (!value.is_structured()) {
    const std::string text = json_text(value);
    const std::string in_ascii = with_escapes(text);
    return in_ascii == text ? a.text(text, next)
                            : a.either(a.text(text, next), a.text(in_ascii, next));
  }
  const Node rule = a.node();
  Node rest = a.close(value.is_object() ? '}' : ']', rule);
  const size_t size = value.is_object() ? value.get_object().size() : value.get_array().size();
  if (size > 0) rest = add_gap(a, rest);
  for (size_t i = size; i-- > 0;) {
    if (value.is_object()) {
      const auto& member = value.get_object().begin()[i];
      rest = add_key(a, member.key(), add_constant(a, member.value(), rest));
    } else {
      rest = add_constant(a, value.get_array()[i], rest);
    }
    rest = i > 0 ? add_comma(a, rest) : add_gap(a, rest);
  }
  a.link(rule, rest);
  return a.open(value.is_object() ? '{' : '[', rule, next);
}

}  // namespace thimble::tools
