// Reads the keywords of a JSON Schema, and of all the schemas that it leads to.
#pragma once

#include <deque>

#include "tools/schema/subschema.hpp"

namespace thimble::tools {

// How much of a schema is enforced. All but the first pass over what they cannot read or enforce.
enum class Rigour : uint8_t {
  kStrict,
  kLenient,
  kSatisfiable,  // a value whose keywords contradict each other is held only to its type
  kPlain,        // and there are no patterns, formats, multiples, conditions or exclusions
  kOutline,      // and only the root has more than a type
};

// Owns the schemas. It must not outlive the document.
class SchemaGraph {
 public:
  SchemaGraph(const JsonView& root, Rigour rigour, Budget& budget);

  [[nodiscard]] const Schema& root() const { return schemas_.front(); }

 private:
  class Reader;

  std::deque<Schema> schemas_;
  std::map<std::string_view, Pattern> patterns_;
  std::map<const Format*, Pattern> formats_;
};

}  // namespace thimble::tools
