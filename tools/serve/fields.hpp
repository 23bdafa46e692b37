// The parts of a request. Each function reads some of its fields into the task, and throws a
// Failure that starts with the name of one that is wrong.
#pragma once

#include "tools/serve/parameters.hpp"
#include "tools/serve/task.hpp"

namespace thimble::tools {

struct Reading {
  Parameters& given;
  const Offer& offer;
  Task& task;
};

// What each API has of its own.
void read_chat_fields(const Reading& reading);
void read_completion_fields(const Reading& reading);
void read_responses_fields(const Reading& reading);

// The rest is what they share.
void read_sampling(const Reading& reading);
void read_length_limit(const Reading& reading, const JsonView& most);
void read_top_logprobs(const Reading& reading, const JsonView& count);
void read_thinking(const Reading& reading, const JsonView& effort);
void read_verbosity(const JsonView& verbosity);
void read_tools(const Reading& reading);
// This comes after the tools and thinking, and reads `guided_choice` too.
void read_answer_form(const Reading& reading, const JsonView& format);

// A chat has `{"type": "function", "function": {"name": ...}}` where the Responses API has
// `{"type": "function", "name": ...}`, and so for other types. This is what holds the details.
JsonView details_of(const JsonView& typed, Api api);
std::string_view function_name(const JsonView& function);

}  // namespace thimble::tools
