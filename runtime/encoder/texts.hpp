// A list of texts that is read in place, and the search for those that start another text.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "encoder_generated.h"
#include "runtime/model/schema.hpp"

namespace thimble::core {

class Texts {
 public:
  Texts() = default;
  explicit Texts(const schema::Texts& stored)
      : bytes_(view(stored.bytes())), starts_(view(stored.starts())) {}

  // Nothing else may be called unless this holds.
  [[nodiscard]] bool is_sound() const {
    return !starts_.empty() && std::ranges::is_sorted(starts_) && starts_.back() <= bytes_.size();
  }

  [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(starts_.size() - 1); }
  [[nodiscard]] std::string_view operator[](uint32_t index) const {
    return {reinterpret_cast<const char*>(bytes_.data()) + starts_[index],
            starts_[index + 1] - starts_[index]};
  }

 private:
  std::span<const uint8_t> bytes_;
  std::span<const uint32_t> starts_;
};

// Reads a text a byte at a time, and keeps to those of some sorted Texts that start with what it
// has read. If they are not sorted it finds the wrong ones, but stays within them.
class PrefixWalk {
 public:
  explicit PrefixWalk(const Texts& texts) : texts_(&texts), end_(texts.size()) {}

  // False when no text is left.
  bool read(char next) {
    const unsigned byte = static_cast<uint8_t>(next);
    first_ = first_from(byte);
    end_ = first_from(byte + 1);
    ++length_;
    return first_ < end_;
  }
  void read(std::string_view text) {
    for (const char next : text) read(next);
  }

  // Whether one of the texts is just what was read. It is then the `first`.
  [[nodiscard]] bool is_whole() const {
    return first_ < end_ && (*texts_)[first_].size() == length_;
  }
  [[nodiscard]] uint32_t first() const { return first_; }

 private:
  // The first of those left whose next byte is at least this.
  [[nodiscard]] uint32_t first_from(unsigned byte) const {
    uint32_t low = first_;
    for (uint32_t high = end_; low < high;) {
      const uint32_t middle = low + (high - low) / 2;
      const std::string_view text = (*texts_)[middle];
      if (text.size() > length_ && static_cast<uint8_t>(text[length_]) >= byte) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

  const Texts* texts_;
  uint32_t first_ = 0;
  uint32_t end_;
  size_t length_ = 0;
};

}  // namespace thimble::core
