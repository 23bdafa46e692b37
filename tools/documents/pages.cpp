#include "tools/documents/pages.hpp"

#include <algorithm>
#include <map>
#include <span>
#include <string>

#include "tools/documents/characters.hpp"

namespace thimble::tools::reading {
namespace {

using PageLines = std::span<const std::string_view>;

PageLines without_blank_ends(PageLines lines) {
  while (!lines.empty() && without_spaces(lines.front()).empty()) lines = lines.subspan(1);
  while (!lines.empty() && without_spaces(lines.back()).empty()) {
    lines = lines.first(lines.size() - 1);
  }
  return lines;
}

// What is the same in the margins of different pages: the line itself, or how far the number in a
// line such as "7" or "Page 7 of 9" is from the page's place in the file.
std::string margin_key(std::string_view line, size_t page) {
  line = without_spaces(line);
  const size_t begin = std::min(line.find_first_of("0123456789"), line.size());
  const size_t end = std::min(line.find_first_not_of("0123456789", begin), line.size());
  const std::string before = ascii_lower(without_spaces(line.substr(0, begin)));
  const bool is_numbered =
      before.empty() ? end == line.size() : is_one_of(before, "- page seite página pagina p.");
  if (!is_numbered || end == begin || end - begin > 4) return std::string(line);
  const int number = std::stoi(std::string(line.substr(begin, end - begin)));
  return "\f" + std::to_string(number - static_cast<int>(page) - 1);
}

// Takes off each page's first or last line, where at least half of the pages have its like.
void drop_margin(std::vector<PageLines>& pages, bool is_top) {
  const auto key_of = [&](size_t page) {
    return margin_key(is_top ? pages[page].front() : pages[page].back(), page);
  };
  struct Use {
    size_t count = 0, first_page = 0;
  };
  std::map<std::string, Use> uses;
  for (size_t page = 0; page < pages.size(); ++page) {
    if (!pages[page].empty()) ++uses.try_emplace(key_of(page), Use{0, page}).first->second.count;
  }
  for (size_t page = 0; page < pages.size(); ++page) {
    if (pages[page].empty()) continue;
    const std::string key = key_of(page);
    const Use use = uses[key];
    const bool is_number = key.starts_with('\f');
    const bool is_running = use.count >= 3 && 2 * use.count >= pages.size();
    if (key != "\f0" && (!is_running || (!is_number && page == use.first_page))) continue;
    const PageLines rest = pages[page].subspan(is_top ? 1 : 0, pages[page].size() - 1);
    pages[page] = without_blank_ends(rest);
  }
}

bool goes_on_with_sentence(std::string_view line, std::string_view next) {
  constexpr size_t kShortestWrappedLine = 30;
  line = without_spaces(line);
  return line.size() >= kShortestWrappedLine && !ends_in_full_stop(line) && !ends_in_colon(line) &&
         is_lower_case(first_character(without_spaces(next)));
}

}  // namespace

std::vector<std::string_view> lines_of_pages(std::string_view text) {
  if (text.find('\f') == std::string_view::npos) return split_at(text, '\n');
  std::vector<std::vector<std::string_view>> all_lines;
  for (const std::string_view page : split_at(text, '\f'))
    all_lines.push_back(split_at(page, '\n'));
  std::vector<PageLines> pages(all_lines.size());
  std::ranges::transform(all_lines, pages.begin(), without_blank_ends);
  // A number may lie outside a running header or footer, or inside it.
  for (const bool is_top : {false, true, false, true}) drop_margin(pages, is_top);

  // pdftotext also puts blank lines within sentences.
  std::vector<std::string_view> lines;
  for (const PageLines page : pages) {
    bool is_after_gap = true;
    for (const std::string_view line : page) {
      if (without_spaces(line).empty()) {
        is_after_gap = true;
        continue;
      }
      if (is_after_gap && !lines.empty() && !goes_on_with_sentence(lines.back(), line)) {
        lines.emplace_back();
      }
      is_after_gap = false;
      lines.push_back(line);
    }
  }
  return lines;
}

}  // namespace thimble::tools::reading
