// Hands out a request's parameters, and refuses any that nobody asked for.
#pragma once

#include <set>

#include "tools/util/json.hpp"

namespace thimble::tools {

class Parameters {
 public:
  // This and `refuse_the_rest` throw an ApiError.
  explicit Parameters(std::string_view body);

  JsonView operator[](std::string_view name);
  void refuse_the_rest();
  // The parameter that a JsonView's complaint starts with, if any.
  [[nodiscard]] std::string named_in(std::string_view message) const;

 private:
  ParsedJson parsed_;
  std::set<std::string_view> taken_;
};

// A list's items. Their number is checked first, since a view of each costs far more than its text.
std::vector<JsonView> at_most(size_t count, const JsonView& list);

}  // namespace thimble::tools
