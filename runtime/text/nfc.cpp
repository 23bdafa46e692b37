#include "runtime/text/nfc.hpp"

#include <algorithm>
#include <array>

#include "runtime/base/utf8.hpp"

namespace thimble::core {
namespace {

// While it is being normalised, a character is its combining class << 24 | its code point.
uint32_t class_of(uint32_t character) { return character >> 24U; }
uint32_t code_of(uint32_t character) { return character & 0xFFFFFFU; }

uint32_t with_class(const NfcTables& tables, uint32_t code) {
  const auto found = std::lower_bound(tables.combining.begin(), tables.combining.end(), code << 8U);
  const bool is_listed = found != tables.combining.end() && *found >> 8U == code;
  const uint32_t combining_class = is_listed ? *found & 0xFFU : 0;
  return combining_class << 24U | code;
}

// The rest of the row that starts with `key`, or nothing.
std::span<const uint32_t> find_row(std::span<const uint32_t> table, size_t width,
                                   std::span<const uint32_t> key) {
  size_t low = 0;
  size_t high = table.size() / width;
  while (low < high) {
    const size_t middle = low + (high - low) / 2;
    const auto row = table.subspan(middle * width, width);
    const auto [wanted, found] = std::mismatch(key.begin(), key.end(), row.begin());
    if (wanted == key.end()) return row.subspan(key.size());
    if (*found < *wanted) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return {};
}

// 0 if the two do not compose. Hangul syllables are never decomposed, only built up.
uint32_t composite(const NfcTables& tables, uint32_t first, uint32_t second) {
  constexpr uint32_t kSyllables = 0xAC00;
  constexpr uint32_t kLeads = 0x1100;
  constexpr uint32_t kVowels = 0x1161;
  constexpr uint32_t kTails = 0x11A7;
  if (first - kLeads < 19 && second - kVowels < 21) {
    return kSyllables + ((first - kLeads) * 21 + second - kVowels) * 28;
  }
  if (first - kSyllables < 19 * 21 * 28 && (first - kSyllables) % 28 == 0 &&
      second - kTails - 1 < 27) {
    return first + second - kTails;
  }
  const auto row = find_row(tables.composed, 3, std::array{first, second});
  return row.empty() ? 0 : row[0];
}

// A stable sort that takes one pass for each class present, so a long series of marks cannot make
// it quadratic.
void sort_marks(std::span<uint32_t> marks, std::span<uint32_t> spare) {
  std::copy(marks.begin(), marks.end(), spare.begin());
  size_t placed = 0;
  for (uint32_t current = 0; placed < marks.size();) {
    uint32_t next = 256;
    for (const uint32_t mark : spare.first(marks.size())) {
      if (class_of(mark) == current) marks[placed++] = mark;
      if (class_of(mark) > current) next = std::min(next, class_of(mark));
    }
    current = next;
  }
}

void reorder(std::span<uint32_t> characters, std::span<uint32_t> spare) {
  for (size_t begin = 0; begin < characters.size(); ++begin) {
    size_t end = begin;
    while (end < characters.size() && class_of(characters[end]) != 0) ++end;
    if (end - begin > 1) sort_marks(characters.subspan(begin, end - begin), spare);
    begin = end;
  }
}

size_t compose(const NfcTables& tables, std::span<uint32_t> characters) {
  size_t kept = 0;
  uint32_t* starter = nullptr;
  for (const uint32_t character : characters) {
    const bool reaches =
        starter != nullptr &&
        (starter == &characters[kept - 1] || class_of(characters[kept - 1]) < class_of(character));
    if (const uint32_t joined = reaches ? composite(tables, *starter, code_of(character)) : 0) {
      *starter = joined;
      continue;
    }
    if (class_of(character) == 0) starter = &characters[kept];
    characters[kept++] = character;
  }
  return kept;
}

}  // namespace

Status normalise_nfc(const NfcTables& tables, std::span<uint32_t> scratch, std::span<char> out,
                     std::string_view& text) {
  // Everything below U+0300 is already normal.
  if (std::all_of(text.begin(), text.end(),
                  [](char c) { return static_cast<uint8_t>(c) < 0xCC; })) {
    return {};
  }
  const auto characters = scratch.first(scratch.size() / 2);
  size_t count = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Char next = read_utf8(text, at);
    at += next.size;
    const std::array<uint32_t, 1> itself = {next.code_point};
    const auto parts = find_row(tables.decomposed, 5, itself);
    for (const uint32_t part : parts.empty() ? std::span<const uint32_t>(itself) : parts) {
      if (part == 0 && !parts.empty()) break;
      if (count == characters.size()) return damaged("the model's Unicode tables are wrong");
      characters[count++] = with_class(tables, part);
    }
  }
  reorder(characters.first(count), scratch.subspan(characters.size()));
  count = compose(tables, characters.first(count));

  size_t size = 0;
  for (const uint32_t character : characters.first(count)) {
    const size_t width = utf8_size(code_of(character));
    if (size + width <= out.size()) write_utf8(code_of(character), &out[size]);
    size += width;
  }
  if (size > out.size()) {
    return {THIMBLE_INPUT_TOO_LONG, "once normalised, the text has more bytes than the plan allows",
            size, out.size()};
  }
  text = {out.data(), size};
  return {};
}

}  // namespace thimble::core
