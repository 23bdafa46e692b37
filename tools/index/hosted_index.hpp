// An index as the tools use it: it owns its file, and throws.
#pragma once

#include "tools/encoder/hosted_encoder.hpp"

namespace thimble::core {
struct Index;
}

namespace thimble::tools {

using Found = Sized<thimble_answer>;

inline std::string_view view_of(thimble_text text) { return {text.text, text.size}; }

class HostedIndex {
 public:
  // It verifies the file.
  HostedIndex(posix::Mapping file, std::string name);

  [[nodiscard]] const core::Index& inside() const;
  [[nodiscard]] std::string_view language() const;
  [[nodiscard]] std::span<const std::byte> bytes() const { return file_.bytes(); }
  [[nodiscard]] CallArena arena(const Options& options) const {
    return {thimble_index_plan, &handle_, options};
  }

  [[nodiscard]] Found search(const CallArena& arena, std::string_view question,
                             std::string_view earlier, double strictness) const;

 private:
  posix::Mapping file_;
  std::string name_;
  thimble_index handle_{};
};

}  // namespace thimble::tools
