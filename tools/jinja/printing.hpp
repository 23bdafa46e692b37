// Values as text: as transformers' `tojson` writes them, and as Python does.
#pragma once

#include <optional>
#include <string>

#include "tools/jinja/value.hpp"

namespace thimble::tools::jinja {

struct JsonLayout {
  std::optional<size_t> indent;  // if there is one, each member has a line
  std::string comma = ", ";
  std::string colon = ": ";
};

std::string to_json(const Value& value, const JsonLayout& layout = {});
// Python's repr.
std::string to_python(const Value& value);

}  // namespace thimble::tools::jinja
