#include "tools/documents/pieces.hpp"

#include <algorithm>

#include "tools/documents/characters.hpp"
#include "tools/documents/sentences.hpp"

namespace thimble::tools::reading {
namespace {

using LeadIn = std::shared_ptr<const std::string>;

constexpr size_t kIndentPerList = 2;
constexpr size_t kDeepestIndent = 40;

// Where to end the first part of `text`, which has more than `room` bytes, so that the parts come
// out about even. The end of a clause is better than that of a word.
size_t end_of_first_part(std::string_view text, size_t room) {
  const size_t parts = (text.size() + room - 1) / room;
  const size_t even = text.size() / parts;
  const std::string_view reach = text.substr(0, std::min(room, even + even / 4));
  for (const std::string_view mark : {"; ", "；", ", ", "，", "、", " "}) {
    const size_t at = reach.rfind(mark);
    if (at != std::string_view::npos && at > even / 2) return at + mark.size();
  }
  const size_t end = character_start(text, even);
  return end > 0 ? end : character_start(text, room);
}

bool introduces(const Block& block, const Block& next) {
  if (block.kind != Block::Kind::kParagraph) return false;
  const bool is_table_title =
      next.kind == Block::Kind::kRow && block.depth == next.depth && !ends_in_full_stop(block.text);
  return block.is_lead_in || ends_in_colon(block.text) || is_table_title;
}

class PieceMaker {
 public:
  explicit PieceMaker(size_t passage_bytes) : limit_(passage_bytes) {}

  void add(const Block& block) {
    const bool is_paragraph = block.kind == Block::Kind::kParagraph;
    const bool goes_deeper = previous_ != nullptr && block.depth > previous_->depth;
    const bool is_introduced = previous_ != nullptr && introduces(*previous_, block);
    const bool follows_row = previous_ != nullptr && previous_->kind == Block::Kind::kRow &&
                             block.kind == Block::Kind::kRow;

    // Whatever paragraph stands right before a list may be what gives its items their meaning.
    lists_.resize(std::min(lists_.size(), block.depth + 1));
    if (lists_.empty()) lists_.emplace_back();
    if (goes_deeper && previous_->kind == Block::Kind::kParagraph) {
      lists_.resize(previous_->depth + 1, lists_.back());
      lists_.push_back(with_line(lists_.back(), last_line_));
    }
    lists_.resize(block.depth + 1, lists_.back());

    if (!is_paragraph && !goes_deeper && is_introduced && block.marker.empty()) {
      lead_in_ = with_line(lists_.back(), last_line_);
    } else if (!follows_row) {
      lead_in_ = lists_.back();
    }

    Seam seam = Seam::kParagraph;
    if (block.depth == 1 || follows_row) seam = Seam::kItem;
    if (block.depth > 1 || (block.depth == 1 && block.marker.empty())) seam = Seam::kLine;
    if (block.depth == 1 && block.is_lead_in) seam = Seam::kItem;
    if (is_introduced && (goes_deeper || block.marker.empty())) seam = Seam::kLeadIn;
    add_lines(block, seam);
    previous_ = &block;
  }

  std::vector<Piece> finish() { return std::move(pieces_); }

 private:
  // A line that may turn out to introduce what follows.
  struct Line {
    size_t indent = 0;
    std::string_view marker, text, last_sentence;
  };

  // `outer` and then `line`, or as much as leaves half of a passage free.
  LeadIn with_line(const LeadIn& outer, const Line& line) const {
    std::string lines = outer ? *outer : "";
    const size_t room = std::min(limit_ / 3, limit_ / 2 - lines.size());
    const size_t frame = line.indent + line.marker.size() + 1;
    if (room <= frame) return outer;
    const bool fits = frame + line.text.size() <= std::min(room, limit_ / 4);
    const std::string text = abridged(fits ? line.text : line.last_sentence, room - frame);
    if (text.empty()) return outer;
    lines.append(line.indent, ' ').append(line.marker).append(text) += '\n';
    return std::make_shared<const std::string>(std::move(lines));
  }

  void add_lines(const Block& block, Seam seam) {
    std::string_view marker = block.marker;
    const LeadIn outer = lead_in_;
    LeadIn lead_in = outer;
    for (const std::string_view raw : split_at(block.text, '\n')) {
      const std::string_view text = without_spaces(raw);
      const size_t lists = block.depth - (marker.empty() || block.depth == 0 ? 0 : 1);
      const size_t indent = lists * kIndentPerList + raw.size() - text.size();
      Piece piece{.text = text, .marker = marker, .lead_in = lead_in, .seam = seam};
      piece.indent = static_cast<uint16_t>(std::min({indent, kDeepestIndent, limit_ / 8}));
      last_line_ = {piece.indent, marker, text, text};

      if (block.kind == Block::Kind::kParagraph) {
        last_line_.last_sentence = add_sentences(piece, lead_in);
      } else if (block.kind == Block::Kind::kRow && piece.bytes_when_first() > limit_) {
        const std::string_view key = text.substr(0, block.key_bytes);
        add_sentences(piece, with_line(lead_in, {piece.indent, "", key, key}));
      } else {
        add_in_parts(piece, lead_in);
      }

      const bool leads_in = block.kind == Block::Kind::kParagraph && ends_in_colon(text);
      if (leads_in) lead_in = with_line(outer, last_line_);
      seam = leads_in ? Seam::kLeadIn : Seam::kLine;
      marker = "";
    }
  }

  // Returns the last sentence.
  std::string_view add_sentences(Piece piece, const LeadIn& later_lead_in) {
    const std::vector<std::string_view> sentences = sentences_of(piece.text);
    for (size_t i = 0; i < sentences.size(); ++i) {
      if (i > 0) {
        const bool touches = sentences[i - 1].end() == sentences[i].begin();
        piece = {.lead_in = later_lead_in,
                 .indent = piece.indent,
                 .gap = touches ? '\0' : ' ',
                 .seam = sentences[i - 1].ends_with('?') ? Seam::kLeadIn : Seam::kSentence};
      }
      piece.text = sentences[i];
      add_in_parts(piece, later_lead_in);
    }
    return piece.text;
  }

  void add_in_parts(Piece piece, const LeadIn& later_lead_in) {
    while (piece.bytes_when_first() > limit_) {
      constexpr size_t kLongestCharacter = 4;
      const std::string_view text = piece.text;
      const size_t frame = piece.bytes_when_first() - text.size();
      size_t end = 0;
      if (frame + kLongestCharacter <= limit_) {
        end = end_of_first_part(text, limit_ - frame);
        piece.text = without_spaces(text.substr(0, end));
      } else {  // the marker leaves no room
        piece.text = without_spaces(piece.marker);
        piece.marker = "";
        piece.lead_in = nullptr;
      }
      pieces_.push_back(piece);
      const std::string_view rest = without_spaces(text.substr(end));
      piece = {.text = rest,
               .lead_in = later_lead_in,
               .indent = piece.indent,
               .gap = piece.text.end() == rest.begin() ? '\0' : ' ',
               .seam = Seam::kWithinSentence};
    }
    pieces_.push_back(std::move(piece));
  }

  size_t limit_;
  std::vector<Piece> pieces_;
  const Block* previous_ = nullptr;
  Line last_line_;
  std::vector<LeadIn> lists_;  // for a block at each depth, down to the current one
  LeadIn lead_in_;             // of the current block
};

}  // namespace

std::vector<Piece> pieces_of(std::span<const Block> blocks, size_t passage_bytes) {
  PieceMaker maker(passage_bytes);
  for (const Block& block : blocks) maker.add(block);
  return maker.finish();
}

}  // namespace thimble::tools::reading
