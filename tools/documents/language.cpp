#include "tools/documents/language.hpp"

// CLD2's header uses FILE without declaring it.
#include <cstdio>
// This comment keeps the two in order.
#include <cld2/public/compact_lang_det.h>
#include <cld2/public/encodings.h>

#include <algorithm>
#include <map>

#include "tools/documents/characters.hpp"

namespace thimble::tools {
namespace {

constexpr size_t kLanguageSampleBytes = 3000;

// CLD2 takes scraps of text and code for all sorts of languages. Against that, a language other
// than English needs this many bytes of letters in a sample, and this share of them.
constexpr int kLeastForeignBytes = 80;
constexpr int kLeastForeignPercent = 30;
// CLD2's score for a byte, where real text of the language has about 1,000.
constexpr double kLeastLanguageScore = 500;

// By ISO code, since CLD2 has two kinds of Chinese.
struct LanguageTally {
  std::string name;
  double bytes = 0;
};
using LanguageTallies = std::map<std::string, LanguageTally>;

std::string iso_code_of(CLD2::Language language) {
  const std::string_view own = CLD2::LanguageCode(language);
  if (own == "iw") return "he";
  if (own == "jw") return "jv";
  return std::string(own.substr(0, own.find('-')));
}

// CLD2 has "GERMAN" and "SCOTS_GAELIC".
std::string english_name_of(CLD2::Language language) {
  if (language == CLD2::CHINESE_T) return "Chinese";
  std::string name = reading::ascii_lower(CLD2::LanguageName(language));
  std::ranges::replace(name, '_', ' ');
  for (size_t i = 0; i < name.size(); ++i) {
    if (i == 0 || name[i - 1] == ' ') name[i] = static_cast<char>(name[i] - 'a' + 'A');
  }
  return name;
}

// False for a name, an address or an identifier: whatever has a capital, or ASCII other than
// letters inside it. Any language has enough other words to be known by.
bool is_common_word(std::string_view word) {
  const auto is_ascii = [](char c) { return static_cast<uint8_t>(c) < 0x80; };
  while (!word.empty() && std::string_view(".,;:!?").find(word.back()) != std::string_view::npos) {
    word.remove_suffix(1);
  }
  if (reading::has_unspaced(word)) return true;
  if (reading::is_upper_case(reading::first_character(word))) return false;
  return std::ranges::all_of(word, [&](char c) {
    return !is_ascii(c) || (c >= 'a' && c <= 'z') || c == '\'' || c == '-';
  });
}

bool is_like_code(std::string_view line) {
  constexpr size_t kMostBytesPerSign = 50;
  const auto signs = std::ranges::count_if(
      line, [](char c) { return std::string_view("{}=_\\").find(c) != std::string_view::npos; });
  return static_cast<size_t>(signs) * kMostBytesPerSign > line.size();
}

void append_common_words(std::string_view text, std::string& words) {
  for (const std::string_view line : reading::split_at(text, '\n')) {
    if (is_like_code(line)) continue;
    for (const std::string_view word : reading::split_at(line, ' ')) {
      if (is_common_word(word)) words.append(word) += ' ';
    }
  }
}

// `sample` has the common words of a text of `bytes`.
void tally_languages(const std::string& sample, size_t bytes, LanguageTallies& tallies) {
  constexpr size_t kGuesses = 3;
  CLD2::Language languages[kGuesses] = {};
  int percents[kGuesses] = {};
  double scores[kGuesses] = {};
  int letter_bytes = 0;
  int valid_bytes = 0;
  bool is_reliable = false;
  const CLD2::CLDHints no_hints{nullptr, nullptr, CLD2::UNKNOWN_ENCODING, CLD2::UNKNOWN_LANGUAGE};
  CLD2::ExtDetectLanguageSummaryCheckUTF8(sample.c_str(), static_cast<int>(sample.size()), true,
                                          &no_hints, 0, languages, percents, scores, nullptr,
                                          &letter_bytes, &is_reliable, &valid_bytes);
  if (!is_reliable) return;
  for (size_t i = 0; i < kGuesses; ++i) {
    if (languages[i] == CLD2::UNKNOWN_LANGUAGE || percents[i] == 0) continue;
    const bool is_certain = percents[i] >= kLeastForeignPercent &&
                            letter_bytes * percents[i] / 100 >= kLeastForeignBytes &&
                            scores[i] >= kLeastLanguageScore;
    const std::string code = iso_code_of(languages[i]);
    const bool is_only_script = code == "xx";
    if (is_only_script || (languages[i] != CLD2::ENGLISH && !is_certain)) continue;
    LanguageTally& tally = tallies[code];
    tally.name = english_name_of(languages[i]);
    tally.bytes += static_cast<double>(bytes) * percents[i] / 100;
  }
}

}  // namespace

std::vector<LanguageShare> languages_of(std::span<const Passage> passages) {
  LanguageTallies tallies;
  size_t total_bytes = 0;
  size_t sample_bytes = 0;
  std::string sample;
  for (size_t i = 0; i < passages.size(); ++i) {
    append_common_words(passages[i].text, sample);
    sample_bytes += passages[i].text.size();
    const bool ends_file = i + 1 == passages.size() || passages[i + 1].file != passages[i].file;
    if (!ends_file && sample_bytes < kLanguageSampleBytes) continue;
    tally_languages(sample, sample_bytes, tallies);
    total_bytes += sample_bytes;
    sample_bytes = 0;
    sample.clear();
  }
  std::vector<LanguageShare> shares;
  for (const auto& [code, tally] : tallies) {
    shares.push_back({code, tally.name, tally.bytes / static_cast<double>(total_bytes)});
  }
  std::ranges::sort(shares, [](const LanguageShare& a, const LanguageShare& b) {
    return a.share != b.share ? a.share > b.share : a.code < b.code;
  });
  return shares;
}

}  // namespace thimble::tools
