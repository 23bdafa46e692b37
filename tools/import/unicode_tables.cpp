#include "tools/import/unicode_tables.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>

#include "runtime/model/vocabulary.hpp"

namespace thimble::tools {
namespace {

using CodePoints = std::vector<int32_t>;

constexpr int32_t kCodePoints = 0x110000;

core::CharClass classify(int32_t code, bool marks_are_letters) {
  const char major = utf8proc_category_string(code)[0];
  // A regular expression's \s is the White_Space property: the separators and these controls.
  if (major == 'Z' || (code >= '\t' && code <= '\r') || code == 0x85)
    return core::CharClass::kSpace;
  if (major == 'L' || (major == 'M' && marks_are_letters)) return core::CharClass::kLetter;
  return major == 'N' ? core::CharClass::kNumber : core::CharClass::kOther;
}

CodePoints decompose(int32_t code) {
  CodePoints parts(8);
  int unused = 0;
  const auto count = utf8proc_decompose_char(code, parts.data(), 8, UTF8PROC_DECOMPOSE, &unused);
  parts.resize(static_cast<size_t>(std::clamp<utf8proc_ssize_t>(count, 0, 8)));
  return parts;
}

CodePoints compose(CodePoints parts) {
  const auto count = utf8proc_normalize_utf32(
      parts.data(), static_cast<utf8proc_ssize_t>(parts.size()),
      static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE |
                                     UTF8PROC_STABLE));  // NOLINT(*EnumCastOutOfRange)
  parts.resize(static_cast<size_t>(std::max<utf8proc_ssize_t>(count, 0)));
  return parts;
}

// utf8proc does not list the pairs, so they are found by trying each way to cut the decomposition.
void add_pairs(int32_t code, const CodePoints& parts,
               std::map<std::array<int32_t, 2>, int32_t>& pairs) {
  for (auto cut = parts.begin() + 1; cut < parts.end(); ++cut) {
    const CodePoints first = compose({parts.begin(), cut});
    const CodePoints second = compose({cut, parts.end()});
    if (first.size() == 1 && second.size() == 1 &&
        compose({first[0], second[0]}) == CodePoints{code}) {
      pairs[{first[0], second[0]}] = code;
    }
  }
}

std::vector<uint32_t> find_classes(bool marks_are_letters) {
  std::vector<uint32_t> runs;
  for (int32_t code = 0; code < kCodePoints; ++code) {
    const auto kind = static_cast<uint32_t>(classify(code, marks_are_letters));
    if (runs.empty() || (runs.back() & 3U) != kind)
      runs.push_back(static_cast<uint32_t>(code) << 2U | kind);
  }
  return runs;
}

schema::NfcT find_nfc_tables() {
  schema::NfcT tables;
  std::map<std::array<int32_t, 2>, int32_t> pairs;
  for (int32_t code = 0; code < kCodePoints; ++code) {
    const bool is_hangul_syllable = code >= 0xAC00 && code <= 0xD7A3;
    if (is_hangul_syllable || !utf8proc_codepoint_valid(code)) continue;
    if (const auto combining =
            static_cast<uint32_t>(utf8proc_get_property(code)->combining_class)) {
      tables.combining.push_back(static_cast<uint32_t>(code) << 8U | combining);
    }
    CodePoints parts = decompose(code);
    if (parts.empty() || parts == CodePoints{code}) continue;
    add_pairs(code, parts, pairs);
    parts.resize(4);
    tables.decomposed.push_back(static_cast<uint32_t>(code));
    tables.decomposed.insert(tables.decomposed.end(), parts.begin(), parts.end());
  }
  for (const auto& [pair, code] : pairs) {
    for (const int32_t part : {pair[0], pair[1], code})
      tables.composed.push_back(static_cast<uint32_t>(part));
  }
  return tables;
}

}  // namespace

const std::vector<uint32_t>& character_classes(bool marks_are_letters) {
  static const std::array<std::vector<uint32_t>, 2> both = {find_classes(false),
                                                            find_classes(true)};
  return both[marks_are_letters ? 1 : 0];
}

const schema::NfcT& nfc_tables() {
  static const schema::NfcT tables = find_nfc_tables();
  return tables;
}

}  // namespace thimble::tools
