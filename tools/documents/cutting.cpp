#include "tools/documents/cutting.hpp"

#include <algorithm>
#include <limits>

#include "tools/documents/characters.hpp"
#include "tools/documents/pieces.hpp"

namespace thimble::tools::reading {
namespace {

// This bounds the search for cuts, so that its time is linear.
constexpr size_t kMostPiecesInPassage = 100;

// An empty passage would cost kEmptyCost, and one that is half full a quarter of that.
constexpr uint64_t kEmptyCost = 10'000;

uint64_t cost_of_cut(Seam seam) {
  switch (seam) {
    case Seam::kParagraph: return 0;
    case Seam::kItem: return kEmptyCost;
    case Seam::kLine: return 2 * kEmptyCost;
    case Seam::kSentence: return 3 * kEmptyCost;
    case Seam::kLeadIn: return 5 * kEmptyCost;
    case Seam::kWithinSentence: return 8 * kEmptyCost;
  }
  return 0;
}

// For each piece, where the passage ends if one starts there.
std::vector<size_t> best_ends(std::span<const Piece> pieces, size_t passage_bytes) {
  std::vector<size_t> ends(pieces.size());
  std::vector<uint64_t> cost_from(pieces.size() + 1, 0);
  const double cost_per_square_byte =
      kEmptyCost / (static_cast<double>(passage_bytes) * static_cast<double>(passage_bytes));
  for (size_t first = pieces.size(); first-- > 0;) {
    uint64_t least = std::numeric_limits<uint64_t>::max();
    size_t bytes = pieces[first].bytes_when_first();
    for (size_t end = first + 1; bytes <= passage_bytes; ++end) {
      const auto unused = static_cast<double>(passage_bytes - bytes);
      const auto cost = static_cast<uint64_t>(unused * unused * cost_per_square_byte);
      if (cost + cost_from[end] <= least) {
        least = cost + cost_from[end];
        ends[first] = end;
      }
      if (end == pieces.size() || end - first == kMostPiecesInPassage) break;
      bytes += pieces[end].bytes_when_later();
    }
    cost_from[first] = least + cost_of_cut(pieces[first].seam);
  }
  return ends;
}

void append_sentence(Passage& passage, std::string_view marker, std::string_view text) {
  const auto begin = static_cast<uint32_t>(passage.text.size());
  passage.text.append(marker).append(text);
  passage.sentences.push_back({begin, static_cast<uint32_t>(passage.text.size())});
}

Passage passage_of(std::span<const Piece> pieces) {
  Passage passage;
  if (pieces[0].lead_in) {
    for (const std::string_view line : split_at(*pieces[0].lead_in, '\n')) {
      if (line.empty()) continue;
      const std::string_view text = without_spaces(line);
      passage.text.append(line.size() - text.size(), ' ');
      append_sentence(passage, "", text);
      passage.text += '\n';
    }
  }
  for (const Piece& piece : pieces) {
    const bool is_first = &piece == pieces.data();
    if (!is_first && piece.gap != '\0') passage.text += piece.gap;
    if (passage.text.ends_with('\n')) passage.text.append(piece.indent, ' ');
    append_sentence(passage, piece.marker, piece.text);
    if (!is_first && piece.seam == Seam::kWithinSentence) {  // the parts are one sentence again
      passage.sentences.pop_back();
      passage.sentences.back().end = static_cast<uint32_t>(passage.text.size());
    }
  }
  return passage;
}

}  // namespace

std::vector<Passage> cut_into_passages(std::span<const Block> blocks, size_t passage_bytes) {
  const std::vector<Piece> pieces = pieces_of(blocks, passage_bytes);
  const std::vector<size_t> ends = best_ends(pieces, passage_bytes);
  std::vector<Passage> passages;
  for (size_t first = 0; first < pieces.size(); first = ends[first]) {
    passages.push_back(passage_of(std::span(pieces).subspan(first, ends[first] - first)));
  }
  return passages;
}

}  // namespace thimble::tools::reading
