#include "tools/documents/csv.hpp"

#include <algorithm>
#include <map>

#include "tools/documents/characters.hpp"
#include "tools/documents/formats.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools::reading {
namespace {

struct Records {
  std::vector<CellRow> rows;
  bool ends_in_quotes = false;
};

// As in RFC 4180. Boost's tokenizer drops a doubled quotation mark, and knows nothing of rows.
Records records_of(std::string_view text, char separator) {
  Records records;
  CellRow row;
  std::string field;
  bool is_quoted = false;
  bool has_started = false;  // the field has more than spaces
  for (size_t at = 0; at <= text.size(); ++at) {
    const char c = at < text.size() ? text[at] : '\n';
    if (is_quoted && text.substr(at, 2) == "\"\"") {
      field += text[at++];
    } else if (c == '"' && (is_quoted || !has_started)) {
      is_quoted = !is_quoted;
      has_started = true;
    } else if (is_quoted || (c != separator && c != '\n')) {
      field += c;
      has_started |= c != ' ';
    } else {
      row.push_back({.text = clean_line(field)});
      field.clear();
      has_started = false;
      if (c != '\n') continue;
      while (!row.empty() && row.back().text.empty()) row.pop_back();
      if (!row.empty()) records.rows.push_back(std::move(row));
      row.clear();
    }
  }
  records.ends_in_quotes = is_quoted;
  return records;
}

// The one that gives the most rows of one width, near the start. A comma is the likeliest to be
// mere text, so it loses a tie.
char separator_of(std::string_view text) {
  constexpr size_t kSampleBytes = 16384;
  char best = ',';
  size_t most_rows = 0;
  for (const char separator : {'\t', ';', '|', ','}) {
    std::map<size_t, size_t> rows_by_width;
    for (const CellRow& row : records_of(text.substr(0, kSampleBytes), separator).rows) {
      if (row.size() < 2 || ++rows_by_width[row.size()] <= most_rows) continue;
      most_rows = rows_by_width[row.size()];
      best = separator;
    }
  }
  return best;
}

// Taking "Monday,Closed" for a header would put those words into every other row. Two columns read
// well enough without one.
bool is_header(const CellRow& row) {
  const auto is_figure = [](const Cell& cell) {
    constexpr size_t kDigitsOfYear = 4;
    return has_digit(cell.text) && !has_letter(cell.text) && cell.text.size() != kDigitsOfYear;
  };
  return row.size() > 2 && row[1].text != row[2].text && std::ranges::none_of(row, is_figure);
}

}  // namespace

std::vector<CellRow> csv_rows(std::string_view text, const std::string& name) {
  constexpr std::string_view kExcelHint = "sep=";
  const size_t hint_bytes = kExcelHint.size() + 2;
  if (text.starts_with(kExcelHint) && text.find('\n') == hint_bytes - 1) {
    text.remove_prefix(hint_bytes);
  }
  Records records = records_of(text, separator_of(text));
  if (records.ends_in_quotes) {
    fail(name, ": a quotation mark in row ", records.rows.size() + 1, " is never closed");
  }
  return std::move(records.rows);
}

Blocks read_csv(std::string_view text, const std::string& name) {
  std::vector<CellRow> rows = csv_rows(text, name);
  // A title may stand above the header.
  const auto header = std::ranges::find_if(rows, [](const CellRow& row) { return row.size() > 1; });
  if (header != rows.end() && is_header(*header)) {
    for (Cell& cell : *header) cell.is_header = true;
  }
  return table_blocks(rows);
}

}  // namespace thimble::tools::reading
