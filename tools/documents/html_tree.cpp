#include "tools/documents/html_tree.hpp"

#include <algorithm>
#include <csetjmp>
#include <cstring>
#include <ctime>
#include <vector>

#include "tools/documents/characters.hpp"
#include "tools/documents/html_tags.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools::reading {
namespace {

[[noreturn]] void refuse_depth(const std::string& name) {
  fail(name, ": its elements, lists or quotations are nested more than ", kDeepestHtml, " deep");
}

// Follows which elements are open, roughly as the parser will.
class OpenElements {
 public:
  void see(const HtmlTag& tag) {
    const bool ends_its_like = is_one_of(tag.name, "p li dd dt td th tr option a body html");
    if (tag.is_end || ends_its_like) {
      for (size_t i = names_.size(); i-- > 0;) {
        if (names_[i] == tag.name) {
          names_.resize(i);
          break;
        }
        if (!tag.is_end && is_one_of(names_[i], "ul ol dl table")) break;
      }
    }
    if (!tag.is_end && !tag.closes_itself && !is_void_element(tag.name)) names_.push_back(tag.name);
  }

  size_t depth() const { return names_.size(); }

 private:
  std::vector<std::string> names_;
};

// Checks the limits, and drops what is never text. XHTML's <title/> becomes <title></title>, since
// an HTML parser would take the rest of the page for the title.
std::string prepared(std::string_view html, const std::string& name) {
  const std::string lower = ascii_lower(html);
  std::string out;
  OpenElements open;
  bool has_svg_end = true;
  size_t at = 0;
  while (const std::optional<HtmlTag> tag = next_tag(html, at)) {
    out += html.substr(at, tag->begin - at);
    at = tag->end;
    const bool is_open = !tag->is_end && !tag->closes_itself;
    if (is_open && (is_one_of(tag->name, "script style") || (tag->name == "svg" && has_svg_end))) {
      const size_t end = lower.find("</" + tag->name, at);
      if (end == std::string::npos && tag->name == "svg") {
        has_svg_end = false;
      } else {
        at = std::min(lower.find('>', end), html.size() - 1) + 1;
      }
      continue;
    }
    if (tag->name == "svg" || tag->name == "math") continue;
    if (tag->attribute_count > kMostAttributes) {
      fail(name, ": a tag has more than ", kMostAttributes, " attributes");
    }
    open.see(*tag);
    if (open.depth() > kDeepestHtml) refuse_depth(name);
    out += html.substr(tag->begin, tag->end - tag->begin);
    if (tag->closes_itself && !is_void_element(tag->name)) out += "</" + tag->name + ">";
  }
  return out.append(html.substr(at));
}

// Gumbo has assertions that fail on misplaced SVG and MathML, so it must never meet their tags,
// even where the scan took one for part of a comment.
std::string without_foreign_tags(std::string html) {
  for (size_t at = html.find('<'); at != std::string::npos; at = html.find('<', at + 1)) {
    const std::string name = ascii_lower(std::string_view(html).substr(at + 1, 4));
    if (name.starts_with("svg") || name == "math") html[at + 1] = 'x';
  }
  return html;
}

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

// The parser's allocator. Each allocation starts with its size, which the pool asks for again.
struct ParserBudget {
  static constexpr size_t kHeaderBytes = alignof(std::max_align_t);
  static constexpr size_t kAllocationsPerClockReading = 1024;

  std::pmr::memory_resource* memory;
  size_t bytes_left;
  double deadline_seconds;
  size_t allocations = 0;
  std::jmp_buf way_out{};

  static void* allocate(void* self, size_t size) {
    auto& budget = *static_cast<ParserBudget*>(self);
    // GCC 12's pool aligns a block only as far as its size is aligned.
    size = kHeaderBytes + (size + kHeaderBytes - 1) / kHeaderBytes * kHeaderBytes;
    const bool is_late = ++budget.allocations % kAllocationsPerClockReading == 0 &&
                         thread_seconds() > budget.deadline_seconds;
    // Gumbo cannot be told that memory has run out, and an exception may not cross C code.
    if (is_late || size > budget.bytes_left) {
      std::longjmp(budget.way_out, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
    }
    budget.bytes_left -= size;
    auto* block = static_cast<char*>(budget.memory->allocate(size));
    std::memcpy(block, &size, sizeof size);
    return block + kHeaderBytes;
  }

  static void release(void* self, void* pointer) {
    if (pointer == nullptr) return;
    auto& budget = *static_cast<ParserBudget*>(self);
    char* block = static_cast<char*>(pointer) - kHeaderBytes;
    size_t size = 0;
    std::memcpy(&size, block, sizeof size);
    budget.bytes_left += size;
    budget.memory->deallocate(block, size);
  }
};

// Null if the budget ran out.
const HtmlNode* parse_within(ParserBudget& budget, const std::string& html) {
  GumboOptions options = kGumboDefaultOptions;
  options.allocator = ParserBudget::allocate;
  options.deallocator = ParserBudget::release;
  options.userdata = &budget;
  options.max_errors = 0;                           // each would hold a copy of the open elements
  if (setjmp(budget.way_out) != 0) return nullptr;  // NOLINT(modernize-avoid-setjmp-longjmp)
  return gumbo_parse_with_options(&options, html.data(), html.size())->root;
}

bool is_deeper_than(const HtmlNode& node, size_t depth) {
  return depth == 0 || std::ranges::any_of(children_of(node), [&](const HtmlNode* child) {
           return is_deeper_than(*child, depth - 1);
         });
}

}  // namespace

HtmlTree::HtmlTree(std::string_view html, const std::string& name)
    : source_(without_foreign_tags(prepared(html, name))) {
  // A page needs about 15 times its size in memory, and a fifth of a second for each megabyte.
  constexpr uint64_t kMebibyte = uint64_t{1} << 20U;
  const uint64_t bytes = std::min(kMebibyte + 200 * uint64_t{source_.size()}, 1024 * kMebibyte);
  const double seconds = 2 + 4 * static_cast<double>(source_.size()) / kMebibyte;
  ParserBudget budget{&memory_, static_cast<size_t>(bytes), thread_seconds() + seconds};
  root_ = parse_within(budget, source_);
  if (root_ == nullptr) {
    fail(name, ": its markup takes too much time or memory to read; split it, or save it as text");
  }
  if (is_deeper_than(*root_, kDeepestHtml)) refuse_depth(name);
}

GumboTag tag_of(const HtmlNode& node) {
  return node.type == GUMBO_NODE_ELEMENT ? node.v.element.tag : GUMBO_TAG_LAST;
}

std::span<const HtmlNode* const> children_of(const HtmlNode& node) {
  if (node.type != GUMBO_NODE_ELEMENT) return {};  // so a template has none
  const GumboVector& children = node.v.element.children;
  return {reinterpret_cast<const HtmlNode* const*>(children.data), children.length};
}

std::string_view own_text(const HtmlNode& node) {
  const bool is_text = node.type == GUMBO_NODE_TEXT || node.type == GUMBO_NODE_WHITESPACE ||
                       node.type == GUMBO_NODE_CDATA;
  return is_text ? node.v.text.text : "";
}

std::string all_text(const HtmlNode& node) {
  std::string text;
  find_below(node, [&](const HtmlNode& below) {
    text += own_text(below);
    return false;
  });
  return clean_line(text);
}

bool has_attribute(const HtmlNode& node, const char* name) {
  return node.type == GUMBO_NODE_ELEMENT &&
         gumbo_get_attribute(&node.v.element.attributes, name) != nullptr;
}

std::string_view attribute(const HtmlNode& node, const char* name) {
  if (node.type != GUMBO_NODE_ELEMENT) return "";
  const GumboAttribute* found = gumbo_get_attribute(&node.v.element.attributes, name);
  return found == nullptr ? "" : found->value;
}

int heading_level(const HtmlNode& node) {
  constexpr GumboTag kHeadings[] = {GUMBO_TAG_H1, GUMBO_TAG_H2, GUMBO_TAG_H3,
                                    GUMBO_TAG_H4, GUMBO_TAG_H5, GUMBO_TAG_H6};
  const auto* found = std::ranges::find(kHeadings, tag_of(node));
  return found == std::end(kHeadings) ? 0 : static_cast<int>(found - kHeadings) + 1;
}

}  // namespace thimble::tools::reading
