// Turns the bytes of generated tokens into pieces of whole UTF-8, and ends them at a stop string.
// The stream holds back an unfinished character, and text that may yet turn out to be a stop
// string. Stop strings are looked for in the answer, and not in a thought that comes before it.
// Each piece says which of its text is the thought, and which the answer.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "runtime/model/chat_format.hpp"

namespace thimble::core {

class ReplyStream {
 public:
  static constexpr size_t kMaxStops = 16;
  static constexpr size_t kMaxStopBytes = 512;

  static Status check(std::span<const char* const> stops);
  // `stops` must have passed `check`.
  void start(std::span<const char* const> stops, Thought thought = Thought::kNone,
             ThoughtMarkers markers = {});

  struct Piece {
    std::string_view text;             // valid until the next call
    std::string_view thought, answer;  // within it
    bool stopped = false;
  };
  // `bytes` has at most kMaxTokenBytes. With `last`, nothing is held back.
  Piece push(std::string_view bytes, bool last);
  // Takes a token that prints nothing. If a stop string contains the token's spelling, and the
  // reply so far ends with what comes before that spelling in the string, the reply ends here.
  Piece push_control(std::string_view spelling, bool last);

 private:
  void drop_given();
  // Returns as much of the text as surely comes before the answer.
  Piece pass_thought(std::string_view text, bool last);
  size_t pass_thought_start(std::string_view text);
  // Adds the answer to that, up to `end`.
  Piece give(Piece before_answer, size_t end);
  void append_whole(std::string_view bytes, bool last);
  [[nodiscard]] std::string_view stop(size_t index) const;

  std::array<char, kMaxStopBytes> stop_bytes_{};
  std::array<uint16_t, kMaxStops + 1> stop_starts_{};
  uint16_t stop_count_ = 0;
  Thought thought_ = Thought::kNone;
  bool may_open_ = false;     // the reply may yet start with a thought's marker
  bool has_thought_ = false;  // any of its text has been given
  ThoughtMarkers markers_;

  std::array<char, kMaxTokenBytes + 3> raw_{};
  uint16_t raw_size_ = 0;
  // Any raw byte may become the three of U+FFFD.
  std::array<char, kMaxStopBytes + 3 * (kMaxTokenBytes + 3)> text_{};
  uint16_t text_size_ = 0;
  uint16_t given_ = 0;
};

}  // namespace thimble::core
