// Compiles the schemas of one request to grammar tables, within a bound on time and memory.
#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "tools/schema/schema.hpp"

namespace thimble::tools {

// It is a copy, since it is compiled on another thread, which may outlast the request.
struct RequestedSchema {
  RequestedSchema(const JsonView& given, bool strict)
      : text(json_text(*given.get())), place(given.place()), is_strict(strict) {}

  std::string text;
  std::string place;  // in the request
  bool is_strict;     // it is enforced whole or refused; any other is held to what can be enforced
};

struct Schemas {
  std::optional<RequestedSchema> answer;
  std::vector<RequestedSchema> arguments;  // one for each tool

  [[nodiscard]] bool empty() const { return !answer && arguments.empty(); }
};

struct Tables {
  GrammarWords answer;
  std::vector<GrammarWords> arguments;  // one for each tool; empty if any object will do
};

// Throws an ApiError, which names the schema, if a strict one cannot be enforced. After a stop has
// been requested, the result is of no use.
Tables compile_tables(const Schemas& schemas, const std::stop_token& stop);

}  // namespace thimble::tools
