// Walks the tree of an HTML page, and writes its text as blocks.
#include <algorithm>
#include <charconv>
#include <utility>

#include "tools/documents/characters.hpp"
#include "tools/documents/formats.hpp"
#include "tools/documents/html_content.hpp"
#include "tools/documents/html_tree.hpp"
#include "tools/documents/tables.hpp"
#include "tools/documents/wrapping.hpp"

namespace thimble::tools::reading {
namespace {

constexpr size_t kLongestBoldHeading = 80;  // columns
constexpr size_t kLongestInlineDefinition = 120;
constexpr size_t kLongestListedDefinition = 250;
constexpr int kCaptionLevel = 10'000;  // below any other

bool is_block_element(const HtmlNode& node) {
  return is_one_of(gumbo_normalized_tagname(tag_of(node)),
                   "p div section article main header footer aside address blockquote center hr "
                   "figure figcaption form fieldset legend hgroup button li dt dd summary caption "
                   "tr td th textarea");
}

int number_attribute(const HtmlNode& node, const char* name, int otherwise) {
  constexpr int kLargest = 999'999'999;
  const std::string text(without_spaces(attribute(node, name)));
  std::from_chars(text.data(), text.data() + text.size(), otherwise);
  return std::clamp(otherwise, -kLargest, kLargest);
}

// The address of a mailto: or tel: link, unless `shown` has it.
std::string unshown_address(std::string_view target, std::string_view shown) {
  const std::string scheme = ascii_lower(target.substr(0, target.find(':') + 1));
  if (scheme != "mailto:" && scheme != "tel:") return "";
  target = target.substr(scheme.size(), target.find('?') - scheme.size());
  std::string address;
  for (size_t at = 0; at < target.size(); ++at) {
    uint8_t byte = 0;
    const char* digits = target.data() + at + 1;
    const bool is_escape = target[at] == '%' && at + 2 < target.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    address += is_escape ? static_cast<char>(byte) : target[at];
    if (is_escape) at += 2;
  }
  // A number is often shown without its country's code, so only its end is compared.
  const auto essence = [&](std::string_view text) {
    std::string kept = ascii_lower(text);
    if (scheme == "tel:") std::erase_if(kept, [](char c) { return c < '0' || c > '9'; });
    return kept;
  };
  const size_t compared = scheme == "tel:" ? 6 : 256;
  std::string wanted = essence(address);
  wanted.erase(0, wanted.size() - std::min(wanted.size(), compared));
  return essence(shown).find(wanted) == std::string::npos ? clean_line(address) : "";
}

std::string on_one_line(const Blocks& blocks) {
  std::string text;
  for (const Block& block : blocks) {
    if (block.text.empty()) continue;
    for (const std::string_view line : split_at(block.text, '\n')) {
      const bool is_punctuated = ends_in_full_stop(text) || ends_in_colon(text) ||
                                 text.ends_with(',') || text.ends_with(';');
      if (!text.empty()) text += is_punctuated ? " " : ", ";
      text += line;
    }
  }
  return clean_line(text);
}

// A first row of words above rows of figures is a header, even if nothing marks it as one.
void mark_implied_header(std::vector<CellRow>& rows) {
  // Markdown's tables must have a header, so converters write an empty one.
  const auto is_empty = [](const Cell& cell) { return cell.text.empty() && cell.rows == 1; };
  if (!rows.empty() && std::ranges::all_of(rows[0], is_empty)) rows.erase(rows.begin());
  if (rows.size() < 3 || rows[0].size() < 3) return;
  const auto has_figure = [](const CellRow& row) {
    return std::ranges::any_of(row, [](const Cell& cell) { return has_digit(cell.text); });
  };
  if (has_figure(rows[0]) || !std::all_of(rows.begin() + 1, rows.end(), has_figure)) return;
  for (Cell& cell : rows[0]) cell.is_header = true;
}

class HtmlWalker {
 public:
  explicit HtmlWalker(bool is_markdown) : is_markdown_(is_markdown) {}

  Blocks blocks_in(const HtmlNode& node) {
    walk_children(node);
    end_paragraph();
    return std::move(blocks_);
  }

 private:
  void walk_children(const HtmlNode& node) {
    for (const HtmlNode* child : children_of(node)) walk(*child);
  }

  void walk(const HtmlNode& node) {
    if (node.type != GUMBO_NODE_ELEMENT) return add_text(own_text(node));
    if (is_table_of_contents(node) || tag_of(node) == GUMBO_TAG_NAV) return drop_contents_title();
    if (is_in_line_ && tag_of(node) == GUMBO_TAG_I) add_icon(node);
    if (is_page_furniture(node)) return;
    if (heading_level(node) > 0 && !is_in_line_) return add_heading(node, heading_level(node));
    switch (tag_of(node)) {
      case GUMBO_TAG_BR: return add_break();
      case GUMBO_TAG_A: return add_link(node);
      case GUMBO_TAG_IMG: return add_image(node);
      case GUMBO_TAG_INPUT: return add_checkbox(node);
      case GUMBO_TAG_B:
      case GUMBO_TAG_STRONG: return add_bold(node);
      case GUMBO_TAG_Q: return add_between("“", node, "”");
      // Without its line, struck text would read as if it still held.
      case GUMBO_TAG_S:
      case GUMBO_TAG_STRIKE:
      case GUMBO_TAG_DEL: return add_between("[deleted: ", node, "]");
      case GUMBO_TAG_SUP: return add_superscript(node);
      case GUMBO_TAG_PRE:
      case GUMBO_TAG_XMP: return add_code(node);
      case GUMBO_TAG_UL:
      case GUMBO_TAG_OL:
      case GUMBO_TAG_MENU: return add_list(node);
      case GUMBO_TAG_DL: return add_definitions(node);
      case GUMBO_TAG_DETAILS: return add_sections(node, GUMBO_TAG_SUMMARY);
      case GUMBO_TAG_TABLE: return add_table(node);
      default: break;
    }
    if (is_block_element(node) || heading_level(node) > 0) return add_block(node);
    walk_children(node);
  }

  // Text within a line.

  void add_text(std::string_view text) {
    if (bold_depth_ == 0 && !without_spaces(text).empty()) is_all_bold_ = false;
    lines_.back() += text;
  }

  void add_between(std::string_view before, const HtmlNode& node, std::string_view after) {
    add_text(before);
    walk_children(node);
    add_text(after);
  }

  void add_bold(const HtmlNode& node) {
    // Google Docs wraps a whole document in a <b> that is styled as not bold.
    const size_t step = attribute(node, "style").find("normal") == std::string_view::npos ? 1 : 0;
    bold_depth_ += step;
    walk_children(node);
    bold_depth_ -= step;
  }

  // "10<sup>3</sup>" or "£5<sup>1</sup>" must not become another number.
  void add_superscript(const HtmlNode& node) {
    const bool joins_numbers =
        is_digit(last_character(lines_.back())) && is_digit(first_character(all_text(node)));
    add_between(joins_numbers ? "^" : "", node, "");
  }

  void add_link(const HtmlNode& link) {
    const bool was_in_link = std::exchange(is_in_link_, true);
    walk_children(link);
    is_in_link_ = was_in_link;
    const std::string_view target = attribute(link, "href");
    if (target.find(':') == std::string_view::npos) return;
    const std::string shown = all_text(link);
    const std::string address = unshown_address(target, shown);
    if (!address.empty()) add_text(shown.empty() ? " " + address + " " : " (" + address + ")");
  }

  // A linked picture is mostly a logo or a badge, but in a cell or a heading it may be all there
  // is.
  void add_image(const HtmlNode& image) {
    const std::string_view description = attribute(image, "alt");
    if (description.empty() || (is_in_link_ && (is_markdown_ || !is_in_line_))) return;
    add_text(" " + std::string(description) + " ");
  }

  // In a table, a tick or a cross from an icon font may be all that a cell says.
  void add_icon(const HtmlNode& node) {
    const std::string_view names = attribute(node, "class");
    const auto has = [&](const char* name) { return names.find(name) != std::string_view::npos; };
    if (has("-check")) add_text("✓");
    if (has("-times") || has("-xmark")) add_text("✗");
  }

  void add_checkbox(const HtmlNode& input) {
    if (attribute(input, "type") != "checkbox" || !has_attribute(input, "disabled")) return;
    add_text(has_attribute(input, "checked") ? "☑ " : "☐ ");
  }

  // Two breaks in a row end a paragraph. A bold line that a break ends may be a heading.
  void add_break() {
    const bool is_blank = without_spaces(lines_.back()).empty();
    if (is_blank || (is_all_bold_ && lines_.size() == 1)) return end_paragraph();
    lines_.emplace_back();
  }

  // Blocks.

  void add(Block block) {
    if (block.text.empty()) return;
    block.depth = depth_;
    block.marker = std::exchange(marker_, "");
    blocks_.push_back(std::move(block));
  }

  void push_heading(std::string text, int level) {
    blocks_.push_back({.kind = Block::Kind::kHeading, .text = std::move(text), .level = level});
  }

  void end_paragraph() {
    std::string text;
    for (const std::string& raw : lines_) {
      const std::vector<std::string> lines =
          is_markdown_ ? unwrapped(split_at(raw, '\n')) : std::vector{clean_line(raw)};
      for (const std::string& line : lines) {
        if (!line.empty()) text.append(text.empty() ? "" : "\n").append(line);
      }
    }
    lines_.assign(1, "");
    const bool is_bold = std::exchange(is_all_bold_, true);
    if (text.empty()) return;
    is_only_bold_ &= is_bold;
    const bool is_title = is_bold && depth_ == 0 && text.find('\n') == std::string::npos &&
                          columns_of(text) <= kLongestBoldHeading && has_letter(text);
    const bool is_statement = ends_in_full_stop(text) && !text.ends_with('?');
    if (is_title && !is_statement && !ends_in_colon(text)) {
      return push_heading(std::move(text), kImpliedHeadingLevel + 2 * details_depth_);
    }
    add({.text = std::move(text)});
  }

  void add_block(const HtmlNode& node) {
    end_paragraph();
    walk_children(node);
    end_paragraph();
    // What a footer says is about the whole page, not about its last section.
    if (tag_of(node) == GUMBO_TAG_MAIN) push_heading("", 2);
  }

  // The content of a cell or the like. A cell that is all bold may be a header.
  Cell line_in(const HtmlNode& node) const {
    HtmlWalker inner(is_markdown_);
    inner.is_in_line_ = true;
    std::string text = on_one_line(inner.blocks_in(node));
    return {.text = std::move(text), .is_header = inner.is_only_bold_};
  }

  void add_heading(const HtmlNode& node, int level) {
    end_paragraph();
    std::string text = line_in(node).text;
    // Some kinds of Markdown name a heading's anchor: "Hours {#hours}".
    if (is_markdown_ && text.ends_with('}')) text = text.substr(0, text.rfind(" {#"));
    if (text.empty()) return;
    const std::string marker = std::exchange(marker_, "");
    push_heading(marker == "- " ? text : marker + text, level);
  }

  void drop_contents_title() {
    end_paragraph();
    if (!blocks_.empty() && names_table_of_contents(blocks_.back().text)) blocks_.pop_back();
  }

  static void gather_code(const HtmlNode& node, std::string& code) {
    code += tag_of(node) == GUMBO_TAG_BR ? "\n" : own_text(node);
    for (const HtmlNode* child : children_of(node)) {
      if (!is_page_furniture(*child)) gather_code(*child, code);
    }
    if (is_block_element(node)) code += '\n';
  }

  void add_code(const HtmlNode& node) {
    end_paragraph();
    std::string code;
    gather_code(node, code);
    add({.kind = Block::Kind::kCode, .text = clean_code(code)});
  }

  void add_list(const HtmlNode& list) {
    end_paragraph();
    const bool is_numbered = tag_of(list) == GUMBO_TAG_OL;
    int number = number_attribute(list, "start", 1);
    ++depth_;
    for (const HtmlNode* child : children_of(list)) {
      if (tag_of(*child) != GUMBO_TAG_LI) {
        walk(*child);
        continue;
      }
      if (is_page_furniture(*child)) continue;
      end_paragraph();
      number = number_attribute(*child, "value", number);
      marker_ = is_numbered ? std::to_string(number++) + ". " : "- ";
      add_block(*child);
      marker_.clear();
    }
    end_paragraph();
    --depth_;
  }

  // A term leads in its definition. A short definition joins its term's line: "Monday: 9 to 5".
  void add_definitions(const HtmlNode& list) {
    end_paragraph();
    // Manuals and lists of questions keep whole sections in definitions.
    const auto is_section = [](const HtmlNode* child) {
      return tag_of(*child) == GUMBO_TAG_DD && all_text(*child).size() > kLongestListedDefinition;
    };
    if (depth_ == 0 && !is_in_line_ && std::ranges::any_of(children_of(list), is_section)) {
      return add_sections(list, GUMBO_TAG_DT);
    }
    for (const HtmlNode* child : children_of(list)) {
      if (is_page_furniture(*child)) continue;
      if (tag_of(*child) == GUMBO_TAG_DIV) {
        add_definitions(*child);
      } else if (tag_of(*child) == GUMBO_TAG_DT) {
        end_paragraph();
        add({.text = line_in(*child).text, .is_lead_in = true});
      } else if (tag_of(*child) == GUMBO_TAG_DD) {
        const size_t first = blocks_.size();
        ++depth_;
        add_block(*child);
        --depth_;
        if (first > 0 && blocks_.size() == first + 1) join_short_definition();
      } else {
        walk(*child);
      }
    }
    end_paragraph();
  }

  void join_short_definition() {
    Block& term = blocks_[blocks_.size() - 2];
    const Block& definition = blocks_.back();
    if (!term.is_lead_in || ends_in_full_stop(term.text) || !definition.marker.empty() ||
        definition.kind != Block::Kind::kParagraph ||
        definition.text.size() > kLongestInlineDefinition) {
      return;
    }
    term.text.append(ends_in_colon(term.text) ? " " : ": ").append(definition.text);
    term.is_lead_in = false;
    blocks_.pop_back();
  }

  // A summary is the heading of its details, and a term of its definition. Its level lies between
  // those of the bold lines outside and inside them.
  void add_sections(const HtmlNode& holder, GumboTag title) {
    end_paragraph();
    const int level = kImpliedHeadingLevel + 2 * ++details_depth_ - 1;
    for (const HtmlNode* child : children_of(holder)) {
      if (tag_of(*child) == title && !is_page_furniture(*child)) {
        add_heading(*child, level);
      } else {
        walk(*child);
      }
    }
    end_paragraph();
    --details_depth_;
    push_heading("", level);
  }

  void gather_rows(const HtmlNode& node, std::vector<CellRow>& rows) const {
    for (const HtmlNode* child : children_of(node)) {
      const GumboTag tag = tag_of(*child);
      if (tag == GUMBO_TAG_CAPTION || is_page_furniture(*child)) continue;
      if (tag == GUMBO_TAG_TR) rows.emplace_back();
      if (rows.empty() || (tag != GUMBO_TAG_TD && tag != GUMBO_TAG_TH)) {
        gather_rows(*child, rows);
        continue;
      }
      Cell cell = line_in(*child);
      cell.is_header = (cell.is_header && rows.size() == 1) || tag == GUMBO_TAG_TH ||
                       tag_of(*node.parent) == GUMBO_TAG_THEAD;
      cell.columns = static_cast<size_t>(std::max(1, number_attribute(*child, "colspan", 1)));
      const int spanned = number_attribute(*child, "rowspan", 1);  // 0 is all the rest
      cell.rows = spanned == 0 ? SIZE_MAX : static_cast<size_t>(std::max(1, spanned));
      rows.back().push_back(std::move(cell));
    }
  }

  void add_table(const HtmlNode& table) {
    if (is_layout_table(table)) return add_block(table);
    end_paragraph();
    bool has_caption = false;
    for (const HtmlNode* child : children_of(table)) {
      if (tag_of(*child) != GUMBO_TAG_CAPTION) continue;
      add_heading(*child, kCaptionLevel);
      has_caption = true;
    }
    std::vector<CellRow> rows;
    gather_rows(table, rows);
    mark_implied_header(rows);
    for (Block& block : table_blocks(rows)) add(std::move(block));
    if (has_caption) push_heading("", kCaptionLevel);
  }

  bool is_markdown_;
  bool is_in_line_ = false;  // all that is walked will be put on one line
  bool is_in_link_ = false;
  size_t bold_depth_ = 0;
  size_t depth_ = 0;  // of lists
  int details_depth_ = 0;
  std::string marker_;  // of an item that has no text yet

  std::vector<std::string> lines_ = {""};  // of the current paragraph, as the page has them
  bool is_all_bold_ = true;                // the current paragraph
  bool is_only_bold_ = true;               // all paragraphs so far
  Blocks blocks_;
};

}  // namespace

Blocks read_html(std::string_view text, const std::string& name) {
  const HtmlTree tree(text, name);
  Blocks blocks = HtmlWalker(false).blocks_in(tree.root());
  const auto has_text = [](const Block& block) { return !block.text.empty(); };
  const auto is_top = [](const Block& block) { return block.level == 1; };
  const HtmlNode* title =
      find_below(tree.root(), [](const HtmlNode& node) { return tag_of(node) == GUMBO_TAG_TITLE; });
  if (title != nullptr && std::ranges::any_of(blocks, has_text) &&
      std::ranges::none_of(blocks, is_top)) {
    blocks.insert(blocks.begin(),
                  {.kind = Block::Kind::kHeading, .text = all_text(*title), .level = kTitleLevel});
  }
  return blocks;
}

Blocks read_rendered_markdown(std::string_view html, const std::string& name) {
  return HtmlWalker(true).blocks_in(HtmlTree(html, name).root());
}

}  // namespace thimble::tools::reading
