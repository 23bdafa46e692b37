#include "tools/serve/responses_responder.hpp"

#include <array>
#include <ctime>

#include "tools/serve/parameters.hpp"

namespace thimble::tools {
namespace {

// What the API calls things, for each kind of item. A call has no part.
struct ItemWords {
  const char* id_prefix;
  const char* item_type;
  const char* text_events;  // followed by ".delta" or ".done"
  const char* parts_field;
  const char* part_type;
  const char* part_events;  // followed by ".added" or ".done"
};

// In the order of ResponsesResponder::Kind.
constexpr std::array<ItemWords, 4> kItemWords = {
    {{"rs_", "reasoning", "response.reasoning_text", "content", "reasoning_text",
      "response.content_part"},
     {"rs_", "reasoning", "response.reasoning_summary_text", "summary", "summary_text",
      "response.reasoning_summary_part"},
     {"msg_", "message", "response.output_text", "content", "output_text", "response.content_part"},
     {"fc_", "function_call", "response.function_call_arguments"}}};

const ItemWords& words_for(auto kind) { return kItemWords[static_cast<size_t>(kind)]; }

json::object with_field(const char* name, json::value value) {
  json::object fields;
  fields[name] = std::move(value);
  return fields;
}

}  // namespace

json::object ResponsesResponder::Item::part() const {
  json::object fields = {{"type", words_for(kind).part_type}, {"text", text}};
  if (kind == Kind::kMessage) {
    fields["annotations"].emplace_array();
    fields["logprobs"] = logprobs;
  }
  return fields;
}

json::object ResponsesResponder::Item::whole(const char* status, bool has_part) const {
  json::object fields = {{"id", id}, {"type", words_for(kind).item_type}, {"status", status}};
  if (kind == Kind::kCall) {
    fields["call_id"] = call_id;
    fields["name"] = name;
    fields["arguments"] = text;
    return fields;
  }
  if (kind == Kind::kMessage) fields["role"] = "assistant";
  if (kind == Kind::kThought) fields["summary"].emplace_array();
  json::array& parts = fields[words_for(kind).parts_field].emplace_array();
  if (has_part) parts.emplace_back(part());
  return fields;
}

ResponsesResponder::ResponsesResponder(const Task& task, const std::string& model_name,
                                       std::shared_ptr<Exchange> exchange)
    : Responder(task, std::move(exchange)), head_{{"id", new_id("resp_")},
                                                  {"object", "response"},
                                                  {"created_at", std::time(nullptr)},
                                                  {"model", model_name},
                                                  {"error", nullptr},
                                                  {"incomplete_details", nullptr},
                                                  {"usage", nullptr}} {}

json::object ResponsesResponder::response(const char* status) const {
  json::object fields = head_;
  fields["status"] = status;
  fields["output"] = output_;
  fields.insert(task().preface.begin(), task().preface.end());
  return fields;
}

void ResponsesResponder::send_event(const std::string& type, json::object event) {
  if (!task().streams) return;
  event["type"] = type;
  event["sequence_number"] = sent_events_++;
  send(json_text(event), type);
}

void ResponsesResponder::send_item_event(const char* type, json::object item) {
  send_event(type, {{"output_index", output_.size()}, {"item", std::move(item)}});
}

void ResponsesResponder::send_part_event(const std::string& type, const Item& item,
                                         json::object event) {
  event["item_id"] = item.id;
  event["output_index"] = output_.size();
  if (item.kind != Kind::kCall) event[join(words_for(item.kind).parts_field, "_index")] = 0;
  send_event(type, std::move(event));
}

ResponsesResponder::Item& ResponsesResponder::open(Kind kind, const std::string& name) {
  close(true);
  const ItemWords& words = words_for(kind);
  Item& item = open_.emplace(Item{.kind = kind, .id = new_id(words.id_prefix), .name = name});
  if (kind == Kind::kCall) item.call_id = new_id("call_");
  send_item_event("response.output_item.added", item.whole("in_progress", false));
  if (kind != Kind::kCall) {
    send_part_event(join(words.part_events, ".added"), item, with_field("part", item.part()));
  }
  return item;
}

void ResponsesResponder::extend(Kind kind, std::string_view piece, const json::array& logprobs) {
  Item& item = open_ && open_->kind == kind ? *open_ : open(kind);
  item.text += piece;
  item.logprobs.insert(item.logprobs.end(), logprobs.begin(), logprobs.end());
  json::object event = with_field("delta", json::string(piece));
  if (kind == Kind::kMessage) event["logprobs"] = logprobs;
  send_part_event(join(words_for(kind).text_events, ".delta"), item, std::move(event));
}

void ResponsesResponder::close(bool is_whole) {
  if (!open_) return;
  const Item& item = *open_;
  const ItemWords& words = words_for(item.kind);
  const std::string text_done = join(words.text_events, ".done");
  if (item.kind == Kind::kCall) {
    // Clients run a call at this event, so one that was cut short does not get it.
    is_whole = is_whole || !ParsedJson(item.text, kMaxJsonDepth).error();
    if (is_whole) send_part_event(text_done, item, {{"name", item.name}, {"arguments", item.text}});
  } else {
    json::object event = with_field("text", json::string(item.text));
    if (item.kind == Kind::kMessage) event["logprobs"] = item.logprobs;
    send_part_event(text_done, item, std::move(event));
    send_part_event(join(words.part_events, ".done"), item, with_field("part", item.part()));
  }
  json::object whole = item.whole(is_whole ? "completed" : "incomplete", true);
  send_item_event("response.output_item.done", whole);
  output_.emplace_back(std::move(whole));
  open_.reset();
}

void ResponsesResponder::begin_stream() {
  for (const char* type : {"response.created", "response.in_progress"}) {
    send_event(type, with_field("response", response("in_progress")));
  }
}

void ResponsesResponder::add_thought(std::string_view piece) {
  extend(task().thinks_in_summary ? Kind::kSummary : Kind::kThought, piece);
}

void ResponsesResponder::add_answer(std::string_view piece, std::span<const ScoredToken> tokens) {
  extend(Kind::kMessage, piece, logprob_list(tokens));
}

void ResponsesResponder::add_call(const std::string& name) { open(Kind::kCall, name); }

void ResponsesResponder::add_arguments(std::string_view piece) { extend(Kind::kCall, piece); }

json::object ResponsesResponder::usage_of(const Step& last) const {
  return {{"input_tokens", last.prompt_tokens},
          {"input_tokens_details",
           json::object{{"cached_tokens", last.reused_tokens},
                        {"cache_write_tokens", last.prompt_tokens - last.reused_tokens}}},
          {"output_tokens", last.generated_tokens},
          {"output_tokens_details", json::object{{"reasoning_tokens", thought_tokens()}}},
          {"total_tokens", last.prompt_tokens + last.generated_tokens}};
}

void ResponsesResponder::finish(const Step& last) {
  const bool is_whole = !is_cut_short(last);
  // Clients expect a reply to have an item, even if the model said nothing.
  if (!open_) open(Kind::kMessage);
  close(is_whole);
  const char* status = is_whole ? "completed" : "incomplete";
  json::object body = response(status);
  // Clients take no closer reason here. `stop_reason` tells the rest apart.
  if (!is_whole) body["incomplete_details"] = with_field("reason", "max_output_tokens");
  body["usage"] = usage_of(last);
  describe_ending(last, body);
  describe_prompt(last, body);
  if (task().streams) {
    send_event(join("response.", status), with_field("response", std::move(body)));
  } else {
    respond(body);
  }
}

void ResponsesResponder::fail_stream(const ApiError& error) {
  // Some clients read the error from the event's own fields, and others from an object within it.
  json::object event = error_body(error);
  const json::object inner = event["error"].get_object();
  event.insert(inner.begin(), inner.end());
  send_event("error", std::move(event));

  if (open_) output_.emplace_back(open_->whole("incomplete", true));
  json::object body = response("failed");
  body["error"] = json::object{{"code", error.status >= 500 ? "server_error" : "invalid_prompt"},
                               {"message", error.what()}};
  send_event("response.failed", with_field("response", std::move(body)));
}

}  // namespace thimble::tools
