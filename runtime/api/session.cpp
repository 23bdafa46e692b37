// The C API: sessions and their grammars.
#include <array>

#include "runtime/api/handles.hpp"
#include "runtime/constraint/choices.hpp"

using namespace thimble::core;  // NOLINT(google-build-using-namespace)

namespace {

// The ways to start differ only in the prompt's type.
template <auto kMethod, typename Element>
thimble_status start(thimble_session* session, const Element* data, size_t size,
                     const thimble_request* request, thimble_error* error) {
  return answer(error, [&]() -> Status {
    thimble_request given{};
    THIMBLE_TRY(require(session));
    THIMBLE_TRY(require_data(data, size));
    THIMBLE_TRY(read_struct(request, given));
    const Guards::Raised raised(unwrap(session)->engine().guards);
    return (unwrap(session)->*kMethod)({data, size}, given);
  });
}

}  // namespace

const char* thimble_stop_name(thimble_stop stop) {
  static constexpr std::array kNames = {"none",    "end",  "length", "stop",
                                        "context", "loop", "calls"};
  return static_cast<size_t>(stop) < kNames.size() ? kNames[static_cast<size_t>(stop)] : "unknown";
}

const char* thimble_operation_name(thimble_operation operation) {
  static constexpr std::array kNames = {"none",   "embed",  "norm",  "project",
                                        "encode", "attend", "recur", "feed_forward",
                                        "output", "sample", "cache", "device"};
  const auto index = static_cast<size_t>(operation);
  return index < kNames.size() ? kNames[index] : "unknown";
}

thimble_status thimble_grammar_choices(const char* const* choices, size_t choice_count,
                                       uint32_t* words, size_t capacity, size_t* count,
                                       thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(require(count));
    THIMBLE_TRY(require_data(static_cast<const void*>(choices), choice_count));
    THIMBLE_TRY(require_data(words, capacity));
    return build_choices({choices, choice_count}, {words, capacity}, *count);
  });
}

thimble_status thimble_session_open(thimble_pool* pool, thimble_session** session,
                                    thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(require(pool, session));
    Session* opened = nullptr;
    const Status status = unwrap(pool)->open_session(opened);
    *session = reinterpret_cast<thimble_session*>(opened);
    return status;
  });
}

void thimble_session_close(thimble_session* session) {
  if (session != nullptr) unwrap(session)->close();
}

thimble_status thimble_session_start_tokens(thimble_session* session, const thimble_token* tokens,
                                            size_t count, const thimble_request* request,
                                            thimble_error* error) {
  return start<&Session::start_tokens>(session, tokens, count, request, error);
}

thimble_status thimble_session_start_text(thimble_session* session, const char* text, size_t size,
                                          const thimble_request* request, thimble_error* error) {
  return start<&Session::start_text>(session, text, size, request, error);
}

thimble_status thimble_session_start_chat(thimble_session* session, const thimble_message* messages,
                                          size_t count, const thimble_request* request,
                                          thimble_error* error) {
  return start<&Session::start_chat>(session, messages, count, request, error);
}

thimble_status thimble_session_append(thimble_session* session, const thimble_token* tokens,
                                      size_t count, const thimble_request* request,
                                      thimble_error* error) {
  return start<&Session::append>(session, tokens, count, request, error);
}

thimble_status thimble_session_step(thimble_session* session, thimble_step* step,
                                    thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(require(session));
    return write_struct(step,
                        [&](thimble_step& out) { return step_session(*unwrap(session), out); });
  });
}

thimble_status thimble_pool_step(thimble_pool* pool, thimble_step_report report, void* user,
                                 uint32_t* running, thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(require(pool, running));
    if (report == nullptr) return invalid("the report callback is null");
    *running = unwrap(pool)->step([&](Session& session, thimble_step& step, const Status& status) {
      step.struct_size = sizeof step;
      const thimble_error outcome = to_error(status);
      report(user, reinterpret_cast<thimble_session*>(&session), &step, &outcome);
    });
    return {};
  });
}

thimble_status thimble_session_tokens(const thimble_session* session, const thimble_token** tokens,
                                      size_t* count, thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(require(session, tokens, count));
    *tokens = unwrap(session)->chain().tokens().data();
    *count = unwrap(session)->chain().length();
    return {};
  });
}

thimble_status thimble_session_save_reply(const thimble_session* session, void* data,
                                          size_t capacity, size_t* size, thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(require(session, size));
    THIMBLE_TRY(require_data(data, capacity));
    return unwrap(session)->save_reply({static_cast<std::byte*>(data), capacity}, *size);
  });
}

thimble_status thimble_session_resume(thimble_session* session, const void* data, size_t size,
                                      const thimble_request* request, thimble_error* error) {
  return start<&Session::resume>(session, static_cast<const std::byte*>(data), size, request,
                                 error);
}

thimble_status thimble_session_pin(thimble_session* session, thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(require(session));
    return unwrap(session)->pin();
  });
}

void thimble_session_wipe(thimble_session* session) {
  if (session != nullptr) unwrap(session)->wipe();
}
