#include "tools/documents/sections.hpp"

#include "tools/documents/characters.hpp"
#include "tools/documents/passages.hpp"

namespace thimble::tools::reading {
namespace {

class Outline {
 public:
  void open(const Block& heading) {
    close_from(heading.level);
    if (heading.text.empty()) return;
    open_.push_back({heading.level, abridged(heading.text, kHeadingBytes)});
    starts_section_ = true;
    if (heading.text.size() > kHeadingBytes) add({.text = heading.text});
  }

  void add(Block block) {
    if (starts_section_) sections_.push_back({show_path(), {}});
    starts_section_ = false;
    sections_.back().blocks.push_back(std::move(block));
  }

  std::vector<Section> finish() {
    close_from(kTitleLevel);
    return std::move(sections_);
  }

 private:
  struct OpenHeading {
    int level;
    std::string text;
    bool is_shown = false;
  };

  void close_from(int level) {
    while (!open_.empty() && open_.back().level >= level) {
      OpenHeading closed = std::move(open_.back());
      open_.pop_back();
      starts_section_ = true;
      if (closed.is_shown) continue;
      // Several headings in a row that have no text share a section.
      starts_section_ = sections_.empty() || sections_.back().heading != show_path();
      add({.text = std::move(closed.text)});
    }
  }

  // The innermost headings that fit. They count as shown from now on.
  std::string show_path() {
    std::string path;
    for (size_t i = open_.size(); i-- > 0;) {
      const bool repeats_inner = i + 1 < open_.size() && open_[i].text == open_[i + 1].text;
      if (!repeats_inner) {
        std::string longer = open_[i].text;
        if (!path.empty()) longer.append(kHeadingSeparator).append(path);
        if (longer.size() > kHeadingBytes) break;
        path = std::move(longer);
      }
      open_[i].is_shown = true;
    }
    return path;
  }

  std::vector<OpenHeading> open_;
  std::vector<Section> sections_;
  bool starts_section_ = true;
};

}  // namespace

std::vector<Section> sections_of(Blocks blocks) {
  Outline outline;
  for (Block& block : blocks) {
    if (block.kind == Block::Kind::kHeading) {
      outline.open(block);
    } else {
      outline.add(std::move(block));
    }
  }
  return outline.finish();
}

}  // namespace thimble::tools::reading
