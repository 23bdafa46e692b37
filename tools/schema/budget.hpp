// Bounds the time and the memory of a compilation, as a schema may come from a client.
#pragma once

#include <cstddef>

#include "tools/util/failure.hpp"

namespace thimble::tools {

struct TooLarge : Failure {
  using Failure::Failure;

  std::string place;  // of the value that was being worked on, if that is known
};

// A unit of work is about a byte that is kept, or ten nanoseconds.
class Budget {
 public:
  static constexpr size_t kWhole = size_t{48} << 20U;

  Budget() = default;
  // For one keyword, which can then be given up with most of the whole still left.
  static Budget part_of(Budget& whole) { return {kWhole / 6, &whole}; }

  void spend(size_t work) {
    if (whole_ != nullptr) whole_->spend(work);
    if (work > left_) {
      left_ = 0;
      throw TooLarge("is too large to compile");
    }
    left_ -= work;
  }
  [[nodiscard]] bool is_spent() const { return left_ == 0; }

 private:
  Budget(size_t left, Budget* whole) : left_(left), whole_(whole) {}

  size_t left_ = kWhole;
  Budget* whole_ = nullptr;
};

}  // namespace thimble::tools
