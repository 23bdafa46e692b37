// Finds what a `$ref` points to. Nothing is fetched: the target has to be in the same document.
#pragma once

#include <map>

#include "tools/schema/budget.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

class References {
 public:
  // Until draft 4, `$id` was spelt `id`.
  References(JsonView root, std::string_view id_keyword, Budget& budget);

  [[nodiscard]] JsonView resolve(const JsonView& reference) const;

 private:
  // A resource is the root or a schema with an id. A "#" inside it stands for it.
  void scan(const json::value& value, const json::value* resource);
  [[nodiscard]] const json::value* find_resource(std::string_view uri) const;

  JsonView root_;
  std::string_view id_keyword_;
  Budget& budget_;
  std::map<std::string_view, const json::value*> resources_;
  std::map<std::pair<const json::value*, std::string_view>, const json::value*> anchors_;
  std::map<const json::value*, const json::value*> resource_of_reference_;
};

}  // namespace thimble::tools
