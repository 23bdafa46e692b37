#include "tools/documents/html_tags.hpp"

#include <algorithm>

#include "tools/documents/characters.hpp"

namespace thimble::tools::reading {
namespace {

bool is_tag_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

HtmlTag read_tag(std::string_view html, size_t begin, size_t name_begin) {
  const size_t name_end = std::min(html.find_first_of(" \t\n\f\r/>", name_begin), html.size());
  HtmlTag tag{.begin = begin, .name = ascii_lower(html.substr(name_begin, name_end - name_begin))};
  tag.is_end = html[begin + 1] == '/';
  size_t at = name_end;
  char last = 0;  // that is not a space
  bool is_between = true;
  for (; at < html.size() && html[at] != '>'; ++at) {
    const char c = html[at];
    const bool is_quoted = last == '=' && (c == '"' || c == '\'');
    if (is_quoted) at = std::min(html.find(c, at + 1), html.size() - 1);
    const bool separates = is_quoted || is_tag_space(c) || c == '/';
    if (is_between && !separates) ++tag.attribute_count;
    is_between = separates;
    if (!is_tag_space(c)) last = c;
  }
  tag.attributes = html.substr(name_end, at - name_end);
  // In <a href=/shop/>, the last slash belongs to the value.
  const std::string_view last_word = tag.attributes.substr(tag.attributes.rfind(' ') + 1);
  tag.closes_itself = last_word == "/" || last_word.ends_with("\"/") || last_word.ends_with("'/");
  tag.end = std::min(at + 1, html.size());
  return tag;
}

}  // namespace

std::optional<HtmlTag> next_tag(std::string_view html, size_t at) {
  while ((at = html.find('<', at)) != std::string_view::npos) {
    const std::string_view rest = html.substr(at);
    if (rest.starts_with("<!--")) {
      at = html.find("-->", at + 2);
      continue;
    }
    const size_t name_begin = at + (rest.starts_with("</") ? 2 : 1);
    const char first = name_begin < html.size() ? html[name_begin] : ' ';
    if ((first >= 'a' && first <= 'z') || (first >= 'A' && first <= 'Z')) {
      return read_tag(html, at, name_begin);
    }
    ++at;
  }
  return std::nullopt;
}

bool is_void_element(std::string_view name) {
  return is_one_of(name,
                   "br hr img input meta link wbr area base basefont col embed frame param source "
                   "track");
}

}  // namespace thimble::tools::reading
