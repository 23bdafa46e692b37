#include "tools/schema/subschema.hpp"

#include <boost/json/serialize.hpp>
#include <cmath>

namespace thimble::tools {

std::vector<const Schema*> Schema::of_property(std::string_view name, Reading reading,
                                               Budget& budget) const {
  std::vector<const Schema*> schemas;
  const auto declared = properties.find(name);
  bool is_other = declared == properties.end();
  if (!is_other) schemas.push_back(declared->second);
  for (const auto& [pattern, schema] : pattern_properties) {
    if (pattern->matches(name, reading, budget)) schemas.push_back(schema);
    is_other &= !pattern->matches(name, opposite(reading), budget);
  }
  if (is_other && other_properties != nullptr) schemas.push_back(other_properties);
  return schemas;
}

Types type_of(const json::value& value) {
  if (value.is_number()) {
    const auto number = value.to_number<double>();
    return number == std::floor(number) ? kIntegerType : kFractionType;
  }
  if (value.is_object()) return kObjectType;
  if (value.is_array()) return kArrayType;
  if (value.is_string()) return kStringType;
  return value.is_bool() ? kBooleanType : kNullType;
}

std::string identity_of(const json::value& value) {
  if (const double* number = value.if_double()) {
    if (!std::isfinite(*number)) fail("has a number that is too large");
    const bool is_integer = *number == std::floor(*number) && std::abs(*number) < 0x1p63;
    return is_integer ? std::to_string(static_cast<int64_t>(*number)) : json::serialize(value);
  }
  if (!value.is_structured()) return json::serialize(value);
  std::string identity = value.is_array() ? "[" : "{";
  if (value.is_array()) {
    for (const json::value& item : value.get_array()) identity += identity_of(item) + ',';
  } else {
    std::set<std::string> members;
    for (const auto& member : value.get_object()) {
      members.insert(json::serialize(member.key()) + identity_of(member.value()));
    }
    for (const std::string& member : members) identity += member + ',';
  }
  return identity + ';';
}

}  // namespace thimble::tools
