#include "tools/schema/references.hpp"

#include "tools/util/url.hpp"

namespace thimble::tools {
namespace {

constexpr size_t kEntryWork = 80;

// What comes before a "#", and what comes after it.
std::pair<std::string_view, std::string_view> split_fragment(std::string_view uri) {
  const size_t hash = std::min(uri.find('#'), uri.size());
  return {uri.substr(0, hash), uri.substr(std::min(hash + 1, uri.size()))};
}

std::string_view string_member(const json::object& object, std::string_view key) {
  const json::value* found = object.if_contains(key);
  return found != nullptr && found->is_string() ? std::string_view(found->get_string()) : "";
}

}  // namespace

References::References(JsonView root, std::string_view id_keyword, Budget& budget)
    : root_(std::move(root)), id_keyword_(id_keyword), budget_(budget) {
  scan(*root_.get(), root_.get());
}

void References::scan(const json::value& value, const json::value* resource) {
  budget_.spend(4);
  if (const json::array* items = value.if_array()) {
    for (const json::value& item : *items) scan(item, resource);
  }
  const json::object* object = value.if_object();
  if (object == nullptr) return;
  const auto [uri, fragment] = split_fragment(string_member(*object, id_keyword_));
  const json::value* reference = object->if_contains("$ref");
  // In old drafts a reference hides the id beside it.
  if (!uri.empty() && (reference == nullptr || id_keyword_ != "id" || resource == &value)) {
    budget_.spend(kEntryWork);
    resources_.emplace(uri, resource = &value);
  }
  for (const std::string_view anchor : {fragment, string_member(*object, "$anchor")}) {
    if (anchor.empty()) continue;
    budget_.spend(kEntryWork);
    anchors_.emplace(std::pair(resource, anchor), &value);
  }
  if (reference != nullptr) {
    budget_.spend(kEntryWork);
    resource_of_reference_[reference] = resource;
  }
  for (const auto& member : *object) scan(member.value(), resource);
}

// Either the id or the reference may be relative. Null unless just one resource fits.
const json::value* References::find_resource(std::string_view uri) const {
  if (const auto exact = resources_.find(uri); exact != resources_.end()) return exact->second;
  const auto ends_with_path = [](std::string_view whole, std::string_view end) {
    return whole.size() > end.size() && whole.ends_with(end) &&
           (end[0] == '/' || whole[whole.size() - end.size() - 1] == '/');
  };
  const json::value* found = nullptr;
  for (const auto& [id, resource] : resources_) {
    budget_.spend(1 + uri.size() / 16);
    if (!ends_with_path(id, uri) && !ends_with_path(uri, id)) continue;
    if (found != nullptr) return nullptr;
    found = resource;
  }
  return found;
}

JsonView References::resolve(const JsonView& reference) const {
  const std::string_view target = reference.string();
  budget_.spend(target.size());
  const auto [uri, fragment] = split_fragment(target);
  const json::value* resource =
      uri.empty() ? resource_of_reference_.at(reference.get()) : find_resource(uri);
  if (resource == nullptr) reference.refuse("must point into this schema, as #/$defs/name");
  boost::system::error_code error;
  const json::value* found = resource->find_pointer(percent_decoded(fragment), error);
  if (const auto anchor = anchors_.find({resource, fragment});
      found == nullptr && anchor != anchors_.end()) {
    found = anchor->second;
  }
  if (found == nullptr) reference.refuse(join("points to ", target, ", which is not there"));
  return {found, join(root_.place(), ' ', target)};
}

}  // namespace thimble::tools
