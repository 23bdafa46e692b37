#include "tools/documents/wrapping.hpp"

#include <algorithm>

#include "tools/documents/characters.hpp"

namespace thimble::tools::reading {
namespace {

// In columns. Text is seldom wrapped at a margin outside these.
constexpr size_t kNarrowestMargin = 40;
constexpr size_t kWidestMargin = 140;
// A line this long was more likely wrapped than not, even with no sign of a sentence.
constexpr size_t kUsualMargin = 60;

// "Monday: 9 to 5", or cells that are lined up with spaces or tabs.
bool is_record(std::string_view raw) {
  constexpr size_t kLongestLabel = 28;
  const std::string_view line = without_spaces(raw);
  if (line.find("   ") != std::string_view::npos || line.find('\t') != std::string_view::npos) {
    return true;
  }
  return line.starts_with('|') || std::min(line.find(": "), line.find("：")) <= kLongestLabel;
}

std::string_view first_word(std::string_view line) { return line.substr(0, line.find(' ')); }

// A web or mail address is in lower case even where it starts a line.
bool starts_mid_sentence(std::string_view line) {
  const std::string_view word = first_word(line);
  const bool is_address = word.starts_with("www.") || word.find("://") != std::string_view::npos ||
                          word.find('@') != std::string_view::npos;
  if (line.starts_with('(')) line.remove_prefix(1);
  return is_lower_case(first_character(line)) && !is_address;
}

bool stops_mid_sentence(std::string_view line) {
  constexpr std::string_view kNeverLastWords =
      "a an the of to in on at by for from with and or not no is are be as see der die das den dem "
      "des und oder von mit für im de du la le les et el y";
  return is_one_of(line.substr(line.rfind(' ') + 1), kNeverLastWords);
}

// What a paragraph's lines have in common.
struct ParagraphShape {
  size_t margin = 0;
  bool has_records = false;
  bool ends_as_sentence = false;
  bool runs_on = false;  // some line plainly goes on with a sentence
};

bool is_wrapped(std::string_view line, std::string_view next, const ParagraphShape& shape) {
  if (stops_mid_sentence(line) && (shape.ends_as_sentence || shape.runs_on)) return true;
  const size_t columns = columns_of(line);
  if (starts_mid_sentence(next)) {
    return shape.ends_as_sentence || columns >= kNarrowestMargin * 3 / 4;
  }
  if (!shape.ends_as_sentence && !shape.runs_on && columns < kUsualMargin) return false;
  if (shape.margin < kNarrowestMargin || ends_in_colon(line)) return false;
  if (line.ends_with(',')) return true;
  // A proportional font leaves lines of unequal length.
  const size_t next_word = is_unspaced(first_character(next)) ? 2 : columns_of(first_word(next));
  const bool is_full = columns + 1 + next_word >= shape.margin * 4 / 5;
  return is_full && shape.margin <= kWidestMargin;
}

bool needs_space(std::string_view line, std::string_view next) {
  if (is_unspaced(last_character(line)) && is_unspaced(first_character(next))) return false;
  return !line.ends_with('-') || !is_letter(last_character(line.substr(0, line.size() - 1)));
}

}  // namespace

std::vector<std::string> unwrapped(std::span<const std::string_view> raw_lines) {
  std::vector<std::string> lines;
  std::vector<bool> are_records;
  ParagraphShape shape;
  for (const std::string_view raw : raw_lines) {
    std::string line = clean_line(raw);
    if (line.empty()) continue;
    shape.margin = std::max(shape.margin, columns_of(line));
    shape.runs_on |= !lines.empty() && starts_mid_sentence(line);
    are_records.push_back(is_record(raw));
    lines.push_back(std::move(line));
  }
  if (lines.size() <= 1) return lines;
  const auto records = static_cast<size_t>(std::ranges::count(are_records, true));
  shape.has_records = records >= 2 && 2 * records >= lines.size();
  shape.ends_as_sentence = ends_in_full_stop(lines.back()) || ends_in_colon(lines.back());

  std::vector<std::string> joined = {lines[0]};
  for (size_t i = 1; i < lines.size(); ++i) {
    const bool touches_record =
        are_records[i] || (are_records[i - 1] && !starts_mid_sentence(lines[i]));
    if ((shape.has_records && touches_record) || !is_wrapped(lines[i - 1], lines[i], shape)) {
      joined.emplace_back();
    } else if (needs_space(lines[i - 1], lines[i])) {
      joined.back() += ' ';
    }
    joined.back() += lines[i];
  }
  return joined;
}

}  // namespace thimble::tools::reading
