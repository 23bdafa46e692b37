// Values of one type, described with no alternatives.
#pragma once

#include "tools/schema/subschema.hpp"

namespace thimble::tools {

// A schema that a value must satisfy, or must fail.
struct Demand {
  const Schema* schema;
  bool must_fail = false;

  auto operator<=>(const Demand&) const = default;
};
// All that is demanded of one value, in the order that it was met.
using Demands = std::vector<Demand>;

// Adds a demand, unless it is there already or its schema is null.
void add_demand(Demands& demands, const Demand& demand);

// A keyword, for a message.
struct Culprit {
  const Schema* schema = nullptr;
  std::string_view keyword;

  [[noreturn]] void refuse(std::string_view why) const { schema->view[keyword].refuse(why); }
};

struct Shape {
  // These wait until all else is known, as then most of them cost nothing.
  struct Deferred {
    const Schema* schema;
    // With a key it is a dependency. With none, the value must fail the schema.
    std::optional<std::string_view> key;
    Culprit culprit;
  };

  Types types = 0;  // one, or both halves of the numbers
  bool is_typed = false;
  Types hinted_types = 0;
  const Schema::Listed* listed = nullptr;  // if set, the value is one of these

  CountRange count;  // of characters, items or properties
  SharedLanguage language = all_texts();
  NumberRules numbers;

  std::vector<const Schema*>
      parts;  // that say something of an object's members or an array's items
  std::set<std::string_view> required;
  std::set<std::string_view> forbidden;
  std::vector<std::string_view> required_order;
  std::vector<std::pair<std::string_view, Demand>> on_properties;
  std::vector<std::pair<size_t, Demand>> on_items;

  std::vector<Deferred> deferred;

  // The keys that are named, whether or not they are forbidden.
  [[nodiscard]] std::vector<std::string_view> declared_keys() const;
  // Whether the key is declared, and is not forbidden.
  [[nodiscard]] bool may_have(std::string_view name) const;
  [[nodiscard]] Demands of_property(std::string_view name, Budget& budget) const;
  [[nodiscard]] Demands of_item(size_t index) const;
  // How many items come before those that are all alike.
  [[nodiscard]] size_t first_item_count() const;
  void require(std::string_view name);
  [[nodiscard]] size_t size_bytes() const;
};
using Shapes = std::vector<Shape>;

}  // namespace thimble::tools
