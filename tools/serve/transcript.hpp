// Gathers a client's messages, calls and results into the chat that the runtime takes.
#pragma once

#include "tools/serve/fields.hpp"

namespace thimble::tools {

// A chat may be longer than the context, if its old turns are to be dropped.
inline constexpr size_t kMostMessages = 16384;

// A text, or a list of parts that are all text.
std::string content_text(const JsonView& content);

// Each function throws a Failure that names the field which is wrong.
class Transcript {
 public:
  explicit Transcript(const Reading& reading)
      : reading_(reading), system_(reading.offer.document) {}

  // The document and the leading system messages become one system prompt.
  void add_system(std::string_view text);
  void add_user(std::string text);

  // Thoughts, answers and calls gather in one reply, in any order, until it gets a result or
  // another message or reply begins.
  void begin_reply();
  void add_thought(std::string_view text);
  void add_answer(std::string_view text);
  // `function` has its name and arguments.
  void add_call(const JsonView& id, const JsonView& function);
  void add_result(const JsonView& id, std::string_view text);

  // Sets the task's prompt. The form of its answer has been read. `list` is blamed for any fault.
  void finish(const JsonView& list) const;

 private:
  struct Call {
    std::string_view id;
    std::string message;
    std::optional<std::string> result;
  };
  struct Entry {
    thimble_role role;
    std::string text;
    std::string thought;
    std::vector<Call> calls;
  };

  Entry& open_reply();
  void write_reply(const Entry& reply, Task::Chat& chat) const;

  const Reading& reading_;
  std::optional<std::string> system_;
  std::vector<Entry> entries_;
};

}  // namespace thimble::tools
