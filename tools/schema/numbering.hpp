#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

namespace thimble::tools {

// Numbers keys in the order in which they are first seen, and so serves as a queue of them too.
template <typename Key>
class Numbering {
 public:
  uint32_t number(Key key) {
    const auto [found, is_new] = numbers_.try_emplace(std::move(key), size());
    if (is_new) keys_.push_back(&found->first);
    return found->second;
  }
  [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(keys_.size()); }
  // The reference stays valid.
  [[nodiscard]] const Key& operator[](uint32_t number) const { return *keys_[number]; }

 private:
  std::map<Key, uint32_t> numbers_;
  std::vector<const Key*> keys_;
};

// Sorts the items and drops repeats.
template <typename T>
void make_set(std::vector<T>& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace thimble::tools
