// Writes a reply for /v1/responses: a list of items, each a thought, a message or a call. A stream
// has events as each item is added, grows and is done, and one item is open at a time.
#pragma once

#include "tools/serve/responder.hpp"

namespace thimble::tools {

class ResponsesResponder final : public Responder {
 public:
  ResponsesResponder(const Task& task, const std::string& model_name,
                     std::shared_ptr<Exchange> exchange);

 private:
  // A summary is a thought, in the place where some clients look for one.
  enum class Kind : uint8_t { kThought, kSummary, kMessage, kCall };

  struct Item {
    Kind kind;
    std::string id;
    std::string text;  // a call's is its arguments
    json::array logprobs;
    std::string name, call_id;

    // With no part, it is as its first event has it.
    [[nodiscard]] json::object whole(const char* status, bool has_part) const;
    [[nodiscard]] json::object part() const;
  };

  void begin_stream() override;
  void add_thought(std::string_view piece) override;
  void add_answer(std::string_view piece, std::span<const ScoredToken> tokens) override;
  void add_call(const std::string& name) override;
  void add_arguments(std::string_view piece) override;
  void finish(const Step& last) override;
  void fail_stream(const ApiError& error) override;

  Item& open(Kind kind, const std::string& name = {});
  // Adds to the open item, or to a new one if that is of another kind.
  void extend(Kind kind, std::string_view piece, const json::array& logprobs = {});
  void close(bool is_whole);

  [[nodiscard]] json::object response(const char* status) const;
  [[nodiscard]] json::object usage_of(const Step& last) const;
  void send_event(const std::string& type, json::object event);
  // These add where the event belongs.
  void send_item_event(const char* type, json::object item);
  void send_part_event(const std::string& type, const Item& item, json::object event);

  json::object head_;
  json::array output_;  // the items that are done
  std::optional<Item> open_;
  uint64_t sent_events_ = 0;
};

}  // namespace thimble::tools
