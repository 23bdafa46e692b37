// Reads the calls of a reply in the model's tool format, and gives their arguments out as JSON. It
// is both the parser and the constraint: a token that it refuses is never drawn, so a call is well
// formed, names a declared tool and keeps to that tool's grammar.
//
//   fixed text ─▶ name ─▶ fixed text ─▶ key ─▶ fixed text ─▶ value ─▶ fixed text ─▶ ...
//
// model.fbs names those texts. At each place at most two of them can come next.
#pragma once

#include <array>
#include <span>

#include "runtime/model/tool_format.hpp"
#include "runtime/reply/value_reader.hpp"

namespace thimble::core {

struct CallRules {
  ToolFormat format;
  std::span<const thimble_tool> tools;
  bool must_call = false;
  bool one_call = false;
};

class CallReader {
 public:
  CallReader() = default;
  // It reads from the start of CallStart. `rules` outlive it, and have a tool that is not disabled.
  explicit CallReader(const CallRules& rules);
  // These two take CallStart as read: its trigger and any line break after that, and all of it.
  void skip_trigger();
  void skip_to_name();

  // The arguments that the next token brings go to `buffer`, which may be null.
  void begin_token(char* buffer);
  [[nodiscard]] bool read(Symbol symbol);
  [[nodiscard]] size_t arguments_size() const { return out_.piece.size; }

  // The calls whose tool is known, those that have ended, and the newest one's tool.
  [[nodiscard]] uint32_t begun_count() const { return begun_; }
  [[nodiscard]] uint32_t ended_count() const { return ended_; }
  [[nodiscard]] uint32_t tool() const { return tool_; }

  [[nodiscard]] const std::optional<Matcher>& grammar() const { return out_.grammar; }

  [[nodiscard]] bool is_at_name() const { return state_ == State::kName; }
  [[nodiscard]] bool may_end() const;
  // Nothing more can follow. With no call, the model has said that no tool fits.
  [[nodiscard]] bool is_finished() const { return state_ == State::kFinished; }
  // The tokens that surely pass. It does not say which bytes may start one.
  [[nodiscard]] Lookahead plain_tokens() const;
  // What has to come next, up to any marker.
  [[nodiscard]] std::string_view forced() const;

 private:
  enum class State : uint8_t {
    kFixedText,
    kName,
    kKey,
    kValue,
    kUndecided,  // a value with no quotes, which may yet be a string or something else
    kRawString,
    kFinished
  };
  struct Expected {
    ToolText text{};
    bool is_possible = false;
  };

  [[nodiscard]] std::string_view text(ToolText which) const;
  [[nodiscard]] const thimble_tool& current_tool() const { return rules_->tools[tool_]; }
  [[nodiscard]] std::string_view held() const { return {held_.data(), held_size_}; }
  [[nodiscard]] bool hold(Symbol symbol);

  bool read_decided(Symbol symbol);
  void expect(Expected first, Expected second);
  void expect_after_value();
  bool skip_gap(Symbol symbol);
  Reading read_fixed_text(Symbol symbol);
  bool go_on_after(ToolText which);
  Reading read_name(Symbol symbol);
  Reading read_key(Symbol symbol);

  void begin_value();
  void find_possible_types();
  bool read_undecided(Symbol symbol);
  bool begin_raw_string(bool is_cdata);
  [[nodiscard]] std::string_view raw_string_end() const;
  bool read_raw_string(Symbol symbol);
  bool put_raw(std::string_view text);
  bool settle_in_string();

  const CallRules* rules_ = nullptr;
  JsonOutput out_;
  ValueReader value_;
  State state_ = State::kFixedText;
  std::array<Expected, 2> expected_{};
  uint8_t matched_ = 0;  // bytes of those texts, of the name, or of a raw string's end
  uint8_t gap_size_ = 0;
  bool is_cdata_ = false;
  bool may_be_string_ = false, may_be_other_ = false;  // an undecided value
  uint8_t held_size_ = 0;
  std::array<char, 40> held_{};  // the start of a key, or an undecided value
  uint32_t begun_ = 0, ended_ = 0;
  uint32_t tool_ = 0;
  uint32_t named_ = 0;  // a tool whose name starts as the one that is being read
};

}  // namespace thimble::core
