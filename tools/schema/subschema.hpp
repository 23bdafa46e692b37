// One schema of a document, with just the keywords that validate something, whatever its draft.
#pragma once

#include <map>
#include <set>

#include "tools/schema/numbers.hpp"
#include "tools/schema/pattern.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

// A set of JSON's types, with numbers in two halves.
using Types = uint32_t;
inline constexpr Types kObjectType = 1;
inline constexpr Types kArrayType = 2;
inline constexpr Types kStringType = 4;
inline constexpr Types kIntegerType = 8;
inline constexpr Types kFractionType = 16;
inline constexpr Types kBooleanType = 32;
inline constexpr Types kNullType = 64;
inline constexpr Types kNumberTypes = kIntegerType | kFractionType;
inline constexpr Types kAllTypes = 127;

Types type_of(const json::value& value);

// Equal for two values exactly if JSON Schema takes them as equal, as it does 1 and 1.0.
std::string identity_of(const json::value& value);

// A pointer to another schema is null if there is none, which allows anything.
struct Schema {
  using Named = std::pair<std::string_view, const Schema*>;

  struct Listed {
    std::vector<const json::value*> values;
    std::set<std::string> identities;
  };

  JsonView view{nullptr, ""};
  // Null, unless the schema's draft ignores some of these keywords. They are enforced all the same,
  // but a value that has to fail this schema has to fail that one.
  const Schema* as_drafted = nullptr;

  std::optional<Types> types;  // none of them, for `false`
  Types hinted_types = 0;      // those that its other keywords are about
  std::optional<Listed> listed;

  NumberRange range;
  std::optional<Decimal> factor;

  CountRange length;
  std::vector<const Pattern*> patterns;  // of `pattern` and `format`

  std::vector<const Schema*> first_items;
  const Schema* other_items = nullptr;
  CountRange item_count;
  bool has_unique_items = false;

  std::optional<std::vector<std::string_view>> property_order;
  std::map<std::string_view, const Schema*> properties;
  std::vector<std::pair<const Pattern*, const Schema*>> pattern_properties;
  const Schema* other_properties = nullptr;
  const Schema* property_names = nullptr;
  std::vector<std::string_view> required;
  std::vector<Named> dependencies;  // what the object must satisfy if it has the key
  CountRange property_count;
  std::optional<std::string_view> discriminator;

  std::vector<const Schema*> all_of;  // with what `$ref` points to
  std::optional<std::vector<const Schema*>> any_of;
  std::optional<std::vector<const Schema*>> one_of;
  const Schema* negated = nullptr;
  const Schema* condition = nullptr;
  const Schema* if_met = nullptr;
  const Schema* if_not_met = nullptr;

  [[nodiscard]] const Schema& loosest() const {
    return as_drafted == nullptr ? *this : *as_drafted;
  }
  [[nodiscard]] const Schema* of_item(size_t index) const {
    return index < first_items.size() ? first_items[index] : other_items;
  }
  // The schemas that may apply to a property's value, or those that surely do.
  [[nodiscard]] std::vector<const Schema*> of_property(std::string_view name, Reading reading,
                                                       Budget& budget) const;
};

}  // namespace thimble::tools
