// Hands out a request's parameters, and refuses any that nobody asked for.
#pragma once

#include <set>

#include "tools/serve/http.hpp"
#include "tools/util/failure.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

inline constexpr size_t kMaxJsonDepth = 64;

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
  std::set<std::string, std::less<>> taken_;
};

// A list's items. Their number is checked first, since a view of each costs far more than its text.
std::vector<JsonView> at_most(size_t count, const JsonView& list);
// A string that has to be one of `words`.
std::string_view one_of(const JsonView& given, std::initializer_list<std::string_view> words);
// The parameter that a place, such as tools[0].name, is within.
std::string_view parameter_of(std::string_view place);

}  // namespace thimble::tools
