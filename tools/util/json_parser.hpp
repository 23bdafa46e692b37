// Parses JSON with every number as it was written. Boost's own parser may be a last digit out, and
// no double holds 18446744073709551617.
#pragma once

#include <boost/json/value.hpp>
#include <memory>
#include <string_view>

namespace thimble::tools {

namespace json = boost::json;

// Each double is the nearest to its text. No copy of a value in it may outlive it.
class ParsedJson {
 public:
  explicit ParsedJson(std::string_view text, size_t max_depth = 32);
  ParsedJson(const ParsedJson&) = delete;
  ParsedJson& operator=(const ParsedJson&) = delete;

  // Null after an error.
  [[nodiscard]] const json::value& root() const { return root_; }
  [[nodiscard]] const boost::system::error_code& error() const { return error_; }
  [[nodiscard]] size_t read_bytes() const { return read_bytes_; }

 private:
  std::unique_ptr<json::memory_resource> memory_;
  json::value root_;
  boost::system::error_code error_;
  size_t read_bytes_ = 0;
};

// The text of a double within a parsed object or list. Empty for any other value.
std::string_view written_number(const json::value& value);

}  // namespace thimble::tools
