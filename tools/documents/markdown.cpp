// Reads GitHub's Markdown. md4c turns it into HTML, so that the HTML in it is read with the rest.
#include <md4c-html.h>

#include <algorithm>
#include <set>

#include "tools/documents/characters.hpp"
#include "tools/documents/formats.hpp"
#include "tools/documents/html_tags.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools::reading {
namespace {

struct FrontMatter {
  size_t bytes = 0;
  std::string title;
};

// YAML between two lines of "---", or TOML between two of "+++". A document may also just start
// with a rule, so every line has to look like a setting. Some site generators need no first fence.
FrontMatter front_matter_of(std::string_view text) {
  const bool is_bare = text.starts_with("title:");
  const std::string_view fence = is_bare ? "---" : without_spaces(text.substr(0, text.find('\n')));
  if (fence != "---" && fence != "+++") return {};
  FrontMatter matter;
  bool has_setting = false;
  size_t end = is_bare ? 0 : text.find('\n');
  while (end < text.size()) {
    const size_t begin = end == 0 ? 0 : end + 1;
    end = std::min(text.find('\n', begin), text.size());
    const std::string_view raw = text.substr(begin, end - begin);
    const std::string_view line = without_spaces(raw);
    if (line == fence || line == "..." || (is_bare && line.empty())) {
      matter.bytes = end;
      return has_setting ? matter : FrontMatter{};
    }
    if (line.empty() || std::string_view(" \t#-[]").find(raw[0]) != std::string_view::npos)
      continue;
    const size_t sign = line.find(fence == "---" ? ':' : '=');
    const std::string_view key = without_spaces(line.substr(0, sign));
    if (sign == std::string_view::npos || key.find(' ') != std::string_view::npos) return {};
    has_setting = true;
    if (ascii_lower(key) != "title") continue;
    std::string_view value = without_spaces(line.substr(sign + 1));
    if (value.size() >= 2 && (value[0] == '"' || value[0] == '\'') && value.back() == value[0]) {
      value = value.substr(1, value.size() - 2);
    }
    if (has_letter(value)) matter.title = clean_line(value);
  }
  return {};
}

// "|---|:-:|", under a table's header.
bool is_table_rule(std::string_view line) {
  return line.find('|') != std::string_view::npos && line.find('-') != std::string_view::npos &&
         line.find_first_not_of("|-: \t") == std::string_view::npos && !line.starts_with("    ");
}

// md4c 0.4 is stricter about tables than GitHub. It wants a blank line above one, three dashes for
// each column and a space in an empty cell.
std::string with_strict_tables(std::string_view markdown) {
  const std::vector<std::string_view> lines = split_at(markdown, '\n');
  std::string out;
  bool is_in_code = false;
  bool is_in_table = false;
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string_view line = without_spaces(lines[i]);
    if (line.starts_with("```") || line.starts_with("~~~")) is_in_code = !is_in_code;
    if (is_in_code || line.find('|') == std::string_view::npos) {
      is_in_table = false;
    } else if (!is_in_table && i + 1 < lines.size() && is_table_rule(lines[i + 1])) {
      is_in_table = true;
      out += '\n';
    }
    const bool is_rule = is_in_table && is_table_rule(lines[i]);
    for (const char c : lines[i]) {
      if (is_rule && c == '-' && !out.ends_with('-')) out += "--";
      if (is_in_table && c == '|' && out.ends_with('|') && !out.ends_with("\\|")) out += ' ';
      out += c;
    }
    out += '\n';
  }
  return out;
}

// md4c pads each row to the table's width, which for a wide table takes quadratic time.
void refuse_wide_tables(std::string_view markdown, const std::string& name) {
  constexpr int kMostColumns = 200;
  for (const std::string_view line : split_at(markdown, '\n')) {
    const bool is_rule = line.find_first_not_of("|-: \t>") == std::string_view::npos;
    if (is_rule && std::ranges::count(line, '|') > kMostColumns + 1) {
      fail(name, ": a table has more than ", kMostColumns, " columns");
    }
  }
}

std::string rendered(const std::string& markdown, const std::string& name) {
  // Each use of a link's definition copies it, so the output is not bounded by itself.
  struct Output {
    std::string html;
    size_t limit;
  } output{"", 65536 + 15 * markdown.size()};
  const auto append = [](const MD_CHAR* text, MD_SIZE size, void* self) {
    auto& out = *static_cast<Output*>(self);
    if (out.html.size() <= out.limit) out.html.append(text, size);
  };
  // Bare addresses are text either way. md4c also strikes out between single tildes, which are
  // more often meant as in "9~17" or "~5 km".
  unsigned flags = MD_FLAG_TABLES | MD_FLAG_TASKLISTS;
  if (markdown.find("~~") != std::string_view::npos) flags |= MD_FLAG_STRIKETHROUGH;
  const auto size = static_cast<MD_SIZE>(markdown.size());
  if (md_html(markdown.data(), size, append, &output, flags, 0) != 0 ||
      output.html.size() > output.limit) {
    fail(name, ": its markup takes too much memory to read; split it, or save it as text");
  }
  return std::move(output.html);
}

// "<your name>" or "List<String>", which Markdown takes for tags. `ended` has the names of all the
// end tags in the document.
bool is_placeholder(const HtmlTag& tag, const std::set<std::string>& ended) {
  if (tag.is_end || tag.closes_itself) return false;
  const std::string_view attributes = without_spaces(tag.attributes);
  if (attributes.find('=') != std::string_view::npos) {
    return !ended.contains(tag.name) && !is_void_element(tag.name) &&
           !is_one_of(tag.name, "a p div span font li td th tr");
  }
  if (!attributes.empty() && !is_one_of(attributes, "open hidden markdown controls reversed")) {
    return true;
  }
  return !ended.contains(tag.name) && !is_one_of(tag.name, "br hr wbr p li dt dd td th tr");
}

std::string with_placeholders_as_text(std::string_view html) {
  std::set<std::string> ended;
  for (auto tag = next_tag(html, 0); tag; tag = next_tag(html, tag->end)) {
    if (tag->is_end) ended.insert(tag->name);
  }
  std::string out;
  size_t at = 0;
  for (auto tag = next_tag(html, 0); tag; tag = next_tag(html, tag->end)) {
    if (!is_placeholder(*tag, ended)) continue;
    // What looked like one tag may reach over real ones, which stay.
    out.append(html.substr(at, tag->begin - at)).append("&lt;");
    at = tag->begin + 1;
  }
  return out.append(html.substr(at));
}

// MDX has lines such as: import Tabs from '@theme/Tabs';
bool is_mdx_import(const Block& block) {
  const std::string_view text = block.text;
  return block.kind == Block::Kind::kParagraph && text.starts_with("import ") &&
         (text.find(" from '") != std::string_view::npos ||
          text.find(" from \"") != std::string_view::npos);
}

}  // namespace

Blocks read_markdown(std::string_view text, const std::string& name) {
  refuse_wide_tables(text, name);
  const FrontMatter matter = front_matter_of(text);
  const std::string markdown = with_strict_tables(text.substr(matter.bytes));
  const std::string html = with_placeholders_as_text(rendered(markdown, name));
  Blocks blocks = read_rendered_markdown(html, name);
  if (ascii_lower(name).ends_with(".mdx")) std::erase_if(blocks, is_mdx_import);
  if (!matter.title.empty() && !blocks.empty()) {
    blocks.insert(blocks.begin(),
                  {.kind = Block::Kind::kHeading, .text = matter.title, .level = kTitleLevel});
  }
  return blocks;
}

}  // namespace thimble::tools::reading
