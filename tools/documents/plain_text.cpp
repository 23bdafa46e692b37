// Finds the paragraphs, lists and headings of plain text, including what pdftotext writes.
#include <algorithm>
#include <utility>

#include "tools/documents/characters.hpp"
#include "tools/documents/formats.hpp"
#include "tools/documents/pages.hpp"
#include "tools/documents/wrapping.hpp"

namespace thimble::tools::reading {
namespace {

using RawLines = std::vector<std::string_view>;

constexpr size_t kLongestImpliedHeading = 60;  // columns
constexpr size_t kLongestMarkedHeading = 120;  // bytes
constexpr size_t kDeepestTextList = 8;

bool is_blank_line(std::string_view line) { return clean_line(line).empty(); }

size_t indent_of(std::string_view line) {
  const std::string_view indent = line.substr(0, line.find_first_not_of(" \t"));
  return indent.size() + 3 * static_cast<size_t>(std::ranges::count(indent, '\t'));
}

// "=====", "* * *" or "+----+----+".
bool is_rule(std::string_view line) {
  line = without_spaces(line);
  return line.size() >= 3 && line.find_first_not_of("=-~^*_#+| ") == std::string_view::npos;
}

struct ItemStart {
  std::string marker;  // empty if the line starts no item
  std::string_view rest;
};

ItemStart item_start(std::string_view line) {
  line = without_spaces(line);
  const std::string_view word = line.substr(0, line.find_first_of(" \t"));
  const std::string_view rest = without_spaces(line.substr(word.size()));
  // pdftotext may leave a bullet alone on its line. Word's come out as U+F0B7 and U+F0A7.
  if (is_one_of(word, "• ◦ ▪ ‣ ● ○ ■ \uF0B7 \uF0A7")) return {"- ", rest};
  if (rest.empty()) return {};
  if (is_one_of(word, "- * + – ·")) {
    const bool is_phone_number = word == "+" && is_digit(first_character(rest));
    return is_phone_number ? ItemStart{} : ItemStart{"- ", rest};
  }
  if (word.size() < 2 || (word.back() != '.' && word.back() != ')')) return {};
  const size_t opener = word[0] == '(' ? 1 : 0;
  const std::string_view label = word.substr(opener, word.size() - 1 - opener);
  const bool is_number = !label.empty() && label.size() <= 3 &&
                         label.find_first_not_of("0123456789") == std::string_view::npos;
  const bool is_lettered = label.size() == 1 && word.back() == ')' && has_letter(label);
  return is_number || is_lettered ? ItemStart{std::string(word) + " ", rest} : ItemStart{};
}

// A short line with no final punctuation, which is not a fact such as "Monday: 9 to 5".
bool looks_like_heading(std::string_view line) {
  if (line.size() > 4 * kLongestImpliedHeading || columns_of(line) > kLongestImpliedHeading) {
    return false;
  }
  const std::string_view words =
      line.substr(std::min(line.find_first_not_of("0123456789. "), line.size()));
  const auto digits = std::ranges::count_if(words, [](char c) { return c >= '0' && c <= '9'; });
  const bool is_question = line.ends_with('?') || line.ends_with("？");
  const bool is_punctuated =
      ends_in_full_stop(line) || ends_in_colon(line) || line.ends_with(',') || line.ends_with(';');
  const bool is_labelled_figure = digits > 0 && words.find(':') != std::string_view::npos;
  return is_letter(first_character(words)) && !is_lower_case(first_character(words)) &&
         (is_question || !is_punctuated) && digits <= 4 && !is_labelled_figure &&
         words.find_first_of("\n@|=£$€") == std::string_view::npos &&
         words.find("://") == std::string_view::npos &&
         std::ranges::count(line, '(') == std::ranges::count(line, ')');
}

bool is_prose(std::string_view line) {
  return ends_in_full_stop(line) || (ends_in_colon(line) && line.size() > kLongestImpliedHeading);
}

// 1 for "2. Hours", 2 for "2.1 Winter" and 0 for "Hours", "2 Mill Lane" or "9.30 Welcome".
int section_number_parts(std::string_view line) {
  const std::string_view number = line.substr(0, line.find(' '));
  if (number.find_first_not_of("0123456789.") != std::string_view::npos) return 0;
  const RawLines parts = split_at(number, '.');
  const bool may_be_time = parts.size() == 2 && parts[1].size() == 2;
  if (parts.size() == 1 || parts.size() > kDeepestTextList || may_be_time) return 0;
  return static_cast<int>(parts.size()) - (number.ends_with('.') ? 1 : 0);
}

class PlainTextReader {
 public:
  explicit PlainTextReader(std::string_view text) : lines_(lines_of_pages(text)) {}

  Blocks read() {
    while (at_ < lines_.size()) {
      if (is_blank_line(lines_[at_]) || (is_rule(lines_[at_]) && !is_fence(at_))) {
        ++at_;
      } else if (!read_code() && !read_marked_heading()) {
        read_paragraph();
      }
    }
    return std::move(blocks_);
  }

 private:
  bool is_fence(size_t at) const { return without_spaces(lines_[at]).starts_with("```"); }

  bool ends_paragraph(size_t at) const {
    return at == lines_.size() || is_blank_line(lines_[at]) || is_rule(lines_[at]) || is_fence(at);
  }

  // Between fences, or indented after the "::" of reStructuredText.
  bool read_code() {
    const bool is_fenced = is_fence(at_) && std::ranges::count(lines_[at_], '`') == 3;
    const bool is_literal = !blocks_.empty() && blocks_.back().text.ends_with("::") &&
                            !blocks_.back().text.starts_with(".. ") &&
                            indent_of(lines_[at_]) > last_indent_;
    if (!is_fenced && !is_literal) return false;
    std::string code;
    for (at_ += is_fenced ? 1 : 0; at_ < lines_.size(); ++at_) {
      if (is_fenced && without_spaces(lines_[at_]) == "```") {
        ++at_;
        break;
      }
      if (!is_fenced && indent_of(lines_[at_]) <= last_indent_ && !is_blank_line(lines_[at_]))
        break;
      code.append(lines_[at_]) += '\n';
    }
    code = clean_code(code);
    if (!code.empty()) blocks_.push_back({.kind = Block::Kind::kCode, .text = std::move(code)});
    return true;
  }

  bool is_underlined(size_t at) const {
    if (at + 1 >= lines_.size() || !is_rule(lines_[at + 1])) return false;
    const std::string_view line = without_spaces(lines_[at]);
    const std::string_view rule = without_spaces(lines_[at + 1]);
    return line.size() <= kLongestMarkedHeading && !line.starts_with('|') &&
           rule.find_first_not_of(rule[0]) == std::string_view::npos;
  }

  // The number of "#" that make the line a heading, or 0.
  size_t hashes_of(size_t at) const {
    const std::string_view line = lines_[at];
    const size_t hashes = line.find_first_not_of('#');
    return hashes <= 6 && line[hashes] == ' ' && line.size() <= kLongestMarkedHeading ? hashes : 0;
  }

  bool read_marked_heading() {
    size_t level = hashes_of(at_);
    const std::string_view line = lines_[at_].substr(level);
    if (level == 0) {
      if (!is_underlined(at_)) return false;
      // As in reStructuredText, each new style of underline is one level further in.
      const bool is_overlined = at_ > 0 && lines_[at_ - 1] == lines_[at_ + 1];
      const std::pair style(without_spaces(lines_[++at_])[0], is_overlined);
      if (std::ranges::count(underlines_, style) == 0) underlines_.push_back(style);
      const auto place = std::ranges::find(underlines_, style) - underlines_.begin();
      level = std::min<size_t>(static_cast<size_t>(place) + 1, 6);
    }
    ++at_;
    item_indents_.clear();
    blocks_.push_back({.kind = Block::Kind::kHeading,
                       .text = clean_line(line),
                       .level = static_cast<int>(level)});
    return true;
  }

  // A dash or a number may also start a line in the middle of a wrapped sentence.
  bool interrupts_with_item(size_t at, bool is_in_item) const {
    if (item_start(lines_[at]).marker.empty()) return false;
    const std::string_view before = without_spaces(lines_[at - 1]);
    const bool has_sibling = at + 1 < lines_.size() && !item_start(lines_[at + 1]).marker.empty();
    return is_in_item || has_sibling || ends_in_colon(before) || ends_in_full_stop(before) ||
           before.size() < kLongestImpliedHeading;
  }

  // One paragraph or item.
  void read_paragraph() {
    const size_t indent = last_indent_ = indent_of(lines_[at_]);
    const ItemStart item = item_start(lines_[at_]);
    const bool is_item = !item.marker.empty();
    while (!item_indents_.empty() && item_indents_.back() >= indent) item_indents_.pop_back();
    if (is_item && item_indents_.size() < kDeepestTextList) item_indents_.push_back(indent);

    RawLines raw = {is_item ? item.rest : lines_[at_]};
    if (is_item && item.rest.empty()) {
      while (at_ + 1 < lines_.size() && is_blank_line(lines_[at_ + 1])) ++at_;
    }
    bool hangs = true;  // the later lines are indented under the first
    for (++at_; !ends_paragraph(at_) && !interrupts_with_item(at_, is_item); ++at_) {
      const bool follows_sentence = ends_in_full_stop(without_spaces(raw.back()));
      if (hashes_of(at_) > 0 || (follows_sentence && is_underlined(at_))) break;
      hangs &= indent_of(lines_[at_]) > indent;
      raw.push_back(lines_[at_]);
    }

    Block block{.depth = item_indents_.size(), .marker = item.marker};
    const std::vector<std::string> lines = unwrapped(raw);
    for (size_t i = 0; i < lines.size(); ++i) {
      // Text with no blank lines still has paragraphs, and headings above them.
      const bool is_after_sentence = i > 0 && ends_in_full_stop(lines[i - 1]);
      const bool is_above_prose = i + 1 < lines.size() && is_prose(lines[i + 1]);
      const bool is_placed_as_title =
          ((i == 0 || is_after_sentence) && is_above_prose) || section_number_parts(lines[i]) > 1;
      const bool is_alone = is_placed_as_title && looks_like_heading(lines[i]);
      const bool leaves_item = i == 1 && is_item && !hangs;
      if (i > 0 && (is_alone || leaves_item || (is_after_sentence && !is_item))) {
        add(block);
        if (leaves_item) item_indents_.clear();
        block = {.depth = item_indents_.size()};
      }
      block.text.append(block.text.empty() ? "" : "\n").append(lines[i]);
      if (is_alone && block.depth == 0) add(block);
    }
    add(block);
  }

  // Leaves `block` without text.
  void add(Block& block) {
    if (!block.text.empty()) blocks_.push_back(block);
    block.text.clear();
  }

  RawLines lines_;
  size_t at_ = 0;
  size_t last_indent_ = 0;                         // of the last paragraph
  std::vector<size_t> item_indents_;               // of the lists that are open
  std::vector<std::pair<char, bool>> underlines_;  // a character, and whether it is above too
  Blocks blocks_;
};

// A short line alone is a heading if text follows it. Several in a row are more likely an address
// or a list, so only the last of them is, and the first line of the document. A heading with no
// number lies below those that have one.
void mark_implied_headings(Blocks& blocks) {
  const auto is_short = [&](size_t i) {
    const Block& block = blocks[i];
    if (block.kind != Block::Kind::kParagraph || !looks_like_heading(block.text)) return false;
    if (block.depth == 0) return true;
    // "2. Opening hours", with no other item beside it.
    const bool is_numbered = block.depth == 1 && is_digit(first_character(block.marker));
    return is_numbered && (i == 0 || blocks[i - 1].marker.empty()) &&
           (i + 1 == blocks.size() || blocks[i + 1].marker.empty());
  };
  for (size_t i = 0; i + 1 < blocks.size(); ++i) {
    if (!is_short(i)) continue;
    std::string text = blocks[i].marker + blocks[i].text;
    const int parts = section_number_parts(text);
    const bool is_above_text = blocks[i + 1].kind != Block::Kind::kHeading && !is_short(i + 1);
    const bool is_above_own_part = parts > 0 && section_number_parts(blocks[i + 1].text) > parts;
    int level = kImpliedHeadingLevel + (parts > 0 ? parts : static_cast<int>(kDeepestTextList));
    if (!is_above_text && !is_above_own_part) {
      if (i > 0) continue;
      level = kTitleLevel;
    }
    blocks[i] = {.kind = Block::Kind::kHeading, .text = std::move(text), .level = level};
  }
}

}  // namespace

Blocks read_plain_text(std::string_view text, const std::string& /*name*/) {
  Blocks blocks = PlainTextReader(text).read();
  mark_implied_headings(blocks);
  return blocks;
}

}  // namespace thimble::tools::reading
