// The input is a JSON Schema. It is refused, or its table is sound and yields only JSON. As
// the parameters of a tool that is not strict, it is never refused.
#include <boost/json/parse.hpp>

#include "tests/fuzz/fuzz.hpp"
#include "tests/schema/walk.hpp"
#include "tests/support/models.hpp"
#include "tools/schema/schema.hpp"

namespace thimble::testing {
namespace {

namespace json = boost::json;

void walk_through(const tools::GrammarWords& words, size_t seed) {
  require(core::GrammarTable::check(words).ok());
  const Walker walker(words);
  core::Random random(seed);
  for (int i = 0; i < 3; ++i) {
    const Walk made = walker.walk(random, 120);
    require(made.end != Walk::End::kDeadEnd);
    if (made.end != Walk::End::kComplete) continue;
    boost::system::error_code error;
    json::parse(made.text, error);
    require(!error);
  }
}

void exercise(std::string_view input) {
  boost::system::error_code error;
  const json::value schema = json::parse(input, error);
  if (error) return;
  walk_through(tools::compile_arguments({&schema, "parameters"}, false), input.size());
  tools::GrammarWords words;
  try {
    words = tools::compile_schema({&schema, "schema"});
  } catch (const tools::Failure&) {
    return;
  }
  walk_through(words, input.size());
}

}  // namespace
}  // namespace thimble::testing

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  namespace testing = thimble::testing;
  const auto cases = thimble::tools::JsonDocument::read(testing::fixture_path("schemas.json"));
  for (const auto& [name, schema] : cases.root().members()) {
    const std::string text = thimble::tools::json_text(*schema.get());
    testing::write_seed(std::string(name).c_str(), std::as_bytes(std::span(text)));
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  thimble::testing::exercise({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
