// The hosted library: compiling schemas.
#include <algorithm>

#include "tools/hosted/boundary.hpp"
#include "tools/schema/schema.hpp"

using namespace thimble::tools;  // NOLINT(google-build-using-namespace)

namespace {

template <typename Compile>
thimble_status compile_text(const char* text, size_t size, const char* name,
                            thimble_grammar* grammar, const thimble_failure** failure,
                            Compile compile) {
  return run_call(failure, [&] {
    check(thimble::core::require(grammar));
    *grammar = {};
    check(thimble::core::require_data(text, size));
    const GrammarWords words = compile(JsonDocument({text, size}, name).root());
    auto* copy = new uint32_t[words.size()];
    std::ranges::copy(words, copy);
    *grammar = {copy, words.size()};
  });
}

}  // namespace

thimble_status thimble_compile_schema(const char* schema, size_t size, thimble_grammar* grammar,
                                      const thimble_failure** failure) {
  return compile_text(schema, size, "schema", grammar, failure,
                      [](const JsonView& root) { return compile_schema(root); });
}

thimble_status thimble_compile_arguments(const char* parameters, size_t size, bool strict,
                                         thimble_grammar* grammar,
                                         const thimble_failure** failure) {
  return compile_text(parameters, size, "parameters", grammar, failure,
                      [&](const JsonView& root) { return compile_arguments(root, strict); });
}

void thimble_grammar_free(thimble_grammar* grammar) {
  if (grammar == nullptr) return;
  delete[] grammar->words;
  *grammar = {};
}
