// Parses HTML as a browser does, with Gumbo, in bounded time, memory and stack.
//
// Gumbo has no limits of its own, and takes quadratic time on deep nesting and on many attributes.
// A scan of the tags refuses those first. The scan only estimates what the parser will do, so the
// parser's allocator also stops it when it has used too much memory or processor time.
#pragma once

#include <gumbo.h>

#include <memory_resource>
#include <span>
#include <string>
#include <string_view>

namespace thimble::tools::reading {

constexpr size_t kDeepestHtml = 400;
constexpr size_t kMostAttributes = 400;

using HtmlNode = GumboNode;

class HtmlTree {
 public:
  // Throws past a limit. No node lies deeper than kDeepestHtml, so the tree may be walked by
  // recursion. Scripts, style sheets and drawings are left out.
  HtmlTree(std::string_view html, const std::string& name);

  const HtmlNode& root() const { return *root_; }

 private:
  std::string source_;  // which the nodes point into
  std::pmr::unsynchronized_pool_resource memory_;
  const HtmlNode* root_ = nullptr;
};

// GUMBO_TAG_LAST for what is not an element.
GumboTag tag_of(const HtmlNode& node);

std::span<const HtmlNode* const> children_of(const HtmlNode& node);

// Empty for what is not a text node.
std::string_view own_text(const HtmlNode& node);

// The text of all the text nodes in it, as one clean line.
std::string all_text(const HtmlNode& node);

bool has_attribute(const HtmlNode& node, const char* name);
std::string_view attribute(const HtmlNode& node, const char* name);  // empty if it has none

// From 1 to 6, or 0 for what is not a heading.
int heading_level(const HtmlNode& node);

// The first node below `node` of which `is_wanted` holds, or null.
template <typename Test>
const HtmlNode* find_below(const HtmlNode& node, const Test& is_wanted) {
  for (const HtmlNode* child : children_of(node)) {
    if (is_wanted(*child)) return child;
    if (const HtmlNode* found = find_below(*child, is_wanted)) return found;
  }
  return nullptr;
}

}  // namespace thimble::tools::reading
