#include "tools/documents/tables.hpp"

#include <algorithm>

#include "tools/documents/characters.hpp"

namespace thimble::tools::reading {
namespace {

// What is repeated in many rows is bounded, so that the text grows in proportion to the table.
constexpr size_t kRepeatedBytes = 120;
constexpr size_t kColumnsWithSpans = 32;

// A cell at its place in a row.
struct PlacedCell {
  const Cell* cell;
  size_t column, columns;
  bool is_from_above;
};

// Lays rows out one after another, with the cells that reach down into them.
class Grid {
 public:
  std::vector<PlacedCell> place(const CellRow& row) {
    std::vector<PlacedCell> placed;
    size_t next = 0;
    for (size_t column = 0; next < row.size() || column < above_.size();) {
      if (column < above_.size() && above_[column].rows_left > 0) {
        --above_[column].rows_left;
        placed.push_back({above_[column].cell, column, above_[column].columns, true});
        column += above_[column].columns;
      } else if (next < row.size()) {
        const Cell& cell = row[next++];
        const bool may_span = column < kColumnsWithSpans;
        const size_t columns = may_span ? std::min(cell.columns, kColumnsWithSpans) : 1;
        placed.push_back({&cell, column, columns, false});
        if (may_span && cell.rows > 1) {
          above_.resize(std::max(above_.size(), column + 1));
          above_[column] = {&cell, columns, cell.rows - 1};
        }
        column += columns;
      } else {
        ++column;
      }
    }
    return placed;
  }

 private:
  struct Reach {
    const Cell* cell = nullptr;
    size_t columns = 1, rows_left = 0;
  };

  std::vector<Reach> above_;  // by the column that a cell starts in
};

bool is_filled(const Cell& cell) { return !cell.text.empty(); }

bool is_header_row(const CellRow& row) {
  return std::ranges::all_of(row,
                             [](const Cell& cell) { return cell.is_header || !is_filled(cell); });
}

std::string_view without_colon(std::string_view label) {
  return label.ends_with(':') ? without_spaces(label.substr(0, label.size() - 1)) : label;
}

class RowWriter {
 public:
  void add(const CellRow& row) {
    const std::vector<PlacedCell> placed = grid_.place(row);
    const auto filled = std::ranges::count_if(row, is_filled);
    if (filled == 0) return;
    const Cell& first = *std::ranges::find_if(row, is_filled);
    const bool is_alone = filled == 1 && placed.size() == row.size();
    const bool spans_table = placed.size() == 1 && first.columns > 1;
    if (spans_table || (is_alone && labels_.empty() && row.size() == 1)) {
      blocks_.push_back({.text = first.text, .is_lead_in = true});
    } else if (is_header_row(row) && (filled > 1 || labels_.empty() || is_in_header_)) {
      add_header(placed);
    } else {
      add_row(placed);
    }
  }

  Blocks finish() {
    write_unused_labels();
    return std::move(blocks_);
  }

 private:
  struct Label {
    std::string text;
    bool is_used = false;
  };

  void add_header(const std::vector<PlacedCell>& placed) {
    if (!is_in_header_) write_unused_labels();
    is_in_header_ = true;
    for (const PlacedCell& at : placed) {
      labels_.resize(std::max(labels_.size(), at.column + at.columns));
      if (at.is_from_above || !is_filled(*at.cell)) continue;
      for (size_t column = at.column; column < at.column + at.columns; ++column) {
        std::string& label = labels_[column].text;
        if (!label.empty()) label += ' ';
        const std::string_view text = without_colon(at.cell->text);
        label += column == at.column ? std::string(text) : abridged(text, kRepeatedBytes);
      }
    }
  }

  // The labels of all the columns that a cell covers.
  std::string use_labels(const PlacedCell& at) {
    std::string all;
    for (size_t i = at.column; i < std::min(at.column + at.columns, labels_.size()); ++i) {
      Label& label = labels_[i];
      label.is_used = label.text.size() <= kRepeatedBytes;
      const std::string text = abridged(label.text, kRepeatedBytes);
      if (text.empty() || all == text || all.ends_with(", " + text)) continue;
      all.append(all.empty() ? "" : ", ").append(text);
    }
    return all;
  }

  void add_row(const std::vector<PlacedCell>& placed) {
    is_in_header_ = false;
    Block row{.kind = Block::Kind::kRow};
    size_t written = 0;
    size_t gaps = 0;
    for (const PlacedCell& at : placed) {
      if (!is_filled(*at.cell)) {
        // With no labels, only its place says what a later cell means.
        if (labels_.empty() && written > 0) ++gaps;
        continue;
      }
      const std::string label = use_labels(at);
      if (written == 1 && labels_.empty()) {
        row.text += ends_in_colon(row.text) ? " " : ": ";
      } else if (written > 0) {
        row.text += "; ";
      }
      for (; gaps > 0; --gaps) row.text += "–; ";
      if (!label.empty()) row.text.append(label).append(": ");
      row.text += at.is_from_above ? abridged(at.cell->text, kRepeatedBytes) : at.cell->text;
      if (++written == 1) row.key_bytes = row.text.size();
    }
    blocks_.push_back(std::move(row));
  }

  // The header of an empty column, or one too long to repeat, is still text of the document.
  void write_unused_labels() {
    std::string unused;
    for (const Label& label : labels_) {
      if (label.is_used || label.text.empty()) continue;
      unused.append(unused.empty() ? "" : "; ").append(label.text);
    }
    if (!unused.empty()) blocks_.push_back({.kind = Block::Kind::kRow, .text = unused});
    labels_.clear();
  }

  Grid grid_;
  std::vector<Label> labels_;  // by column
  bool is_in_header_ = false;
  Blocks blocks_;
};

}  // namespace

Blocks table_blocks(const std::vector<CellRow>& rows) {
  RowWriter writer;
  for (const CellRow& row : rows) writer.add(row);
  return writer.finish();
}

}  // namespace thimble::tools::reading
