// An encoder as the tools use it: it owns its file and its arena, and throws.
#pragma once

#include "runtime/thimble_search.h"
#include "tools/util/hosted.hpp"

namespace thimble::core {
struct EncoderFile;
}

namespace thimble::tools {

inline thimble_text as_text(std::string_view text) { return {text.data(), text.size()}; }

// Memory for the calls of thimble_search.h.
class CallArena {
 public:
  // `plan` is thimble_encoder_plan or thimble_index_plan.
  template <typename Plan, typename Handle>
  CallArena(Plan plan, const Handle* handle, const Options& given) : options(given) {
    uint64_t bytes = 0;
    check(Status::of(plan, handle, &options, &bytes));
    check(arena_.map_arena(bytes, false), join("an arena of ", bytes, " bytes"));
    memory.arena = arena_.bytes().data();
    memory.arena_bytes = arena_.bytes().size();
  }

  Options options;
  Memory memory;

 private:
  posix::Mapping arena_;
};

class HostedEncoder {
 public:
  // It verifies the file.
  HostedEncoder(posix::Mapping file, std::string name);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const thimble_encoder* get() const { return &handle_; }
  [[nodiscard]] const core::EncoderFile& inside() const;
  [[nodiscard]] const thimble_encoder_info& info() const { return info_; }
  [[nodiscard]] uint64_t file_bytes() const { return file_.bytes().size(); }
  [[nodiscard]] CallArena arena(const Options& options) const {
    return {thimble_encoder_plan, &handle_, options};
  }

  [[nodiscard]] std::vector<Token> tokenize(const CallArena& arena, std::string_view text) const;
  // A row for each text.
  [[nodiscard]] std::vector<float> embed(const CallArena& arena,
                                         std::span<const thimble_text> texts) const;
  [[nodiscard]] std::vector<float> rerank(const CallArena& arena, std::string_view question,
                                          std::span<const thimble_text> texts) const;

 private:
  posix::Mapping file_;
  std::string name_;
  thimble_encoder handle_{};
  Sized<thimble_encoder_info> info_;
};

}  // namespace thimble::tools
