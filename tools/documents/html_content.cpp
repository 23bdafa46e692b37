#include "tools/documents/html_content.hpp"

#include <algorithm>

#include "tools/documents/characters.hpp"

namespace thimble::tools::reading {
namespace {

// Whether one of the element's classes, or its id, is among `names`.
bool is_called(const HtmlNode& node, std::string_view names) {
  const auto is_named = [&](std::string_view name) { return is_one_of(ascii_lower(name), names); };
  const std::string_view classes = attribute(node, "class");
  return is_named(attribute(node, "id")) ||
         (!classes.empty() && std::ranges::any_of(split_at(classes, ' '), is_named));
}

// Whether the element before it is, or holds, a button that opens a panel.
bool follows_opener(const HtmlNode& node) {
  const auto opens = [](const HtmlNode* each) { return has_attribute(*each, "aria-expanded"); };
  const auto siblings = children_of(*node.parent);
  for (size_t index = node.index_within_parent; index-- > 0;) {
    const HtmlNode* before = siblings[index];
    if (before->type != GUMBO_NODE_ELEMENT) continue;
    return opens(before) || std::ranges::any_of(children_of(*before), opens);
  }
  return false;
}

bool is_hidden(const HtmlNode& node) {
  // A visitor to the page can open a tab, or a panel that a button labels.
  const std::string_view role = attribute(node, "role");
  if (role == "tabpanel" || role == "region") return false;
  if (has_attribute(node, "hidden")) {
    return attribute(node, "hidden") != "until-found" && !follows_opener(node);
  }
  std::string style = ascii_lower(attribute(node, "style"));
  std::erase(style, ' ');
  if (style.find("display:none") != std::string::npos ||
      style.find("visibility:hidden") != std::string::npos) {
    return !follows_opener(node);
  }
  const bool is_icon = tag_of(node) == GUMBO_TAG_I || tag_of(node) == GUMBO_TAG_SPAN;
  return is_icon && attribute(node, "aria-hidden") == "true";
}

// "¶" beside a heading, "Skip to content" or "Back to top".
bool is_jump_link(const HtmlNode& link) {
  const std::string_view target = attribute(link, "href");
  if (!target.starts_with('#')) return false;
  if (is_called(link, "skip skip-link skiplink")) return true;
  const std::string text = ascii_lower(all_text(link));
  return is_one_of(text, "¶ # § 🔗 ↩ ↩︎ ↑ top") || text.starts_with("skip to ") ||
         text == "back to top";
}

// A button that opens a panel holds the panel's title.
bool is_control(const HtmlNode& button) {
  return heading_level(*button.parent) == 0 && !has_attribute(button, "aria-expanded") &&
         !all_text(button).ends_with('?');
}

struct LinkCount {
  size_t all = 0, to_places = 0;
};

// False as soon as there are words outside a link.
bool count_links(const HtmlNode& node, LinkCount& count) {
  if (tag_of(node) == GUMBO_TAG_A && has_attribute(node, "href")) {
    const std::string_view target = attribute(node, "href");
    if (target.starts_with("mailto:") || target.starts_with("tel:")) return false;
    ++count.all;
    const bool is_local = target.find("//") == std::string_view::npos;
    if (is_local && target.find('#') != std::string_view::npos) ++count.to_places;
    return true;
  }
  return !has_letter(own_text(node)) &&
         std::ranges::all_of(children_of(node),
                             [&](const HtmlNode* child) { return count_links(*child, count); });
}

}  // namespace

bool is_page_furniture(const HtmlNode& node) {
  switch (tag_of(node)) {
    case GUMBO_TAG_HEAD:
    case GUMBO_TAG_TITLE:
    case GUMBO_TAG_SCRIPT:
    case GUMBO_TAG_NOSCRIPT:
    case GUMBO_TAG_STYLE:
    case GUMBO_TAG_NAV:

    case GUMBO_TAG_IFRAME:
    case GUMBO_TAG_NOEMBED:
    case GUMBO_TAG_NOFRAMES:
    case GUMBO_TAG_AUDIO:
    case GUMBO_TAG_VIDEO:
    case GUMBO_TAG_CANVAS:
    case GUMBO_TAG_SELECT:
    case GUMBO_TAG_DATALIST:
    case GUMBO_TAG_RP:
    case GUMBO_TAG_RT: return true;
    // A page may be hidden as a whole until its scripts have loaded.
    case GUMBO_TAG_HTML:
    case GUMBO_TAG_BODY: return false;
    case GUMBO_TAG_TABLE: return is_hidden(node) || is_called(node, "nav navigation navbox");
    case GUMBO_TAG_A: return is_hidden(node) || is_jump_link(node);
    case GUMBO_TAG_BUTTON: return is_hidden(node) || is_control(node);
    default: break;
  }
  return is_hidden(node) ||
         is_one_of(attribute(node, "role"), "navigation search menu menubar doc-toc") ||
         (!has_attribute(node, "id") &&
          is_called(node, "navheader navfooter breadcrumb breadcrumbs headerlink mw-editsection"));
}

bool is_table_of_contents(const HtmlNode& node) {
  const GumboTag tag = tag_of(node);
  if (tag != GUMBO_TAG_UL && tag != GUMBO_TAG_OL && tag != GUMBO_TAG_DL) return false;
  LinkCount links;
  if (!count_links(node, links) || links.all < 2) return false;
  constexpr std::string_view kMenus = "toc toctree-wrapper menu nav navbar navbar-nav navigation";
  return 2 * links.to_places > links.all || is_called(node, kMenus) ||
         is_called(*node.parent, kMenus);
}

bool names_table_of_contents(std::string_view heading) {
  std::string name = ascii_lower(heading);
  std::erase_if(name, [](char c) { return c == ' ' || c == ':'; });
  return is_one_of(name,
                   "contents tableofcontents toc onthispage index inhalt inhaltsverzeichnis "
                   "sommaire tabledesmatières Índice indice contenido inhoud 目次 目录");
}

bool is_layout_table(const HtmlNode& table) {
  constexpr size_t kLongestPlainCell = 500;
  if (is_one_of(attribute(table, "role"), "presentation none")) return true;
  const auto is = [](GumboTag tag) {
    return [tag](const HtmlNode& node) { return tag_of(node) == tag; };
  };
  if (find_below(table, is(GUMBO_TAG_TABLE)) != nullptr) return true;
  if (find_below(table, is(GUMBO_TAG_TH)) != nullptr) return false;
  const auto holds_page = [](const HtmlNode& node) {
    return heading_level(node) > 0 || tag_of(node) == GUMBO_TAG_PRE ||
           (tag_of(node) == GUMBO_TAG_TD && all_text(node).size() > kLongestPlainCell);
  };
  const auto has_two_cells = [](const HtmlNode& node) {
    return std::ranges::count_if(children_of(node), [](const HtmlNode* child) {
             return tag_of(*child) == GUMBO_TAG_TD;
           }) > 1;
  };
  return find_below(table, holds_page) != nullptr || find_below(table, has_two_cells) == nullptr;
}

}  // namespace thimble::tools::reading
