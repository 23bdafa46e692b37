// The C API: the calls of a reply, and their arguments.
#include "runtime/api/handles.hpp"
#include "runtime/reply/whole_call.hpp"

using namespace thimble::core;  // NOLINT(google-build-using-namespace)

thimble_status thimble_session_call(const thimble_session* session, uint32_t number, char* buffer,
                                    size_t capacity, thimble_call* call, thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(require(session));
    THIMBLE_TRY(require_data(buffer, capacity));
    return write_struct(call, [&](thimble_call& out) {
      return unwrap(session)->read_call(number, {buffer, capacity}, out);
    });
  });
}

thimble_status thimble_call_argument(const thimble_call* call, const char* name, char* text,
                                     size_t capacity, thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(check_size(call));
    THIMBLE_TRY(require(call->arguments, name));
    THIMBLE_TRY(require_data(text, capacity));
    return write_argument_text({call->arguments, call->arguments_size}, name, {text, capacity});
  });
}
