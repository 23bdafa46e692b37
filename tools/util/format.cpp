#include "tools/util/format.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <iostream>

#include "tools/util/failure.hpp"

namespace thimble::tools {

std::string fixed(double value, int decimals) {
  return join(std::fixed, std::setprecision(decimals), value);
}

std::string hex(uint64_t value, int digits) {
  return join(std::hex, std::setfill('0'), std::setw(digits), value);
}

std::string byte_size(uint64_t bytes) {
  if (bytes < 1024) return join(bytes, " B");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return join(fixed(value, 1), ' ', kUnits[unit]);
}

uint64_t parse_byte_size(std::string_view text) {
  double value = 0;
  const char* end =
      std::from_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed).ptr;
  std::string unit;
  for (const char c : text.substr(static_cast<size_t>(end - text.data()))) {
    if (c != ' ') unit += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  const size_t prefix =
      unit.empty() ? std::string_view::npos : std::string_view("kmg").find(unit[0]);
  if (prefix != std::string_view::npos) {
    unit.erase(0, 1);
    value *= std::pow(unit == "b" ? 1000 : 1024, static_cast<double>(prefix + 1));
    if (unit == "ib") unit.clear();
  }
  if ((!unit.empty() && unit != "b") || !std::isfinite(value) || value < 1 || value > 0x1p53) {
    throw UsageError(join('"', text, "\" is not a size such as 4194304, 64M or 1.5GiB"));
  }
  return static_cast<uint64_t>(value);
}

void print_table(const Table& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += i == 0 ? row[i] + padding : "  " + padding + row[i];
    }
    std::cout << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  }
}

}  // namespace thimble::tools
