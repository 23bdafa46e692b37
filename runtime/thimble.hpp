// A thin C++ wrapper of thimble.h, which documents every call. It neither allocates nor throws.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

#include "thimble.h"

namespace thimble {

using Token = thimble_token;
using Message = thimble_message;
using Tool = thimble_tool;
using Bias = thimble_bias;
using Logprob = thimble_logprob;

// A C struct that starts zeroed and with its size set.
template <typename Struct>
struct Sized : Struct {
  Sized() : Struct{} { this->struct_size = sizeof(Struct); }
};

using Options = Sized<thimble_options>;
using Memory = Sized<thimble_memory>;
using Request = Sized<thimble_request>;
using Step = Sized<thimble_step>;
using Call = Sized<thimble_call>;
using Plan = Sized<thimble_plan>;
using ModelInfo = Sized<thimble_model_info>;
using PoolStats = Sized<thimble_pool_stats>;

inline Message message(thimble_role role, std::string_view text) {
  return {role, text.data(), text.size()};
}

inline std::string_view text_of(const thimble_step& step) { return {step.text, step.text_size}; }
inline std::string_view thought_of(const thimble_step& step) {
  return {step.thought, step.thought_size};
}
inline std::string_view answer_of(const thimble_step& step) {
  return {step.answer, step.answer_size};
}
inline std::string_view arguments_of(const thimble_step& step) {
  return {step.arguments, step.arguments_size};
}
inline std::string_view arguments_of(const thimble_call& call) {
  return {call.arguments, call.arguments_size};
}
inline std::span<const Logprob> top_logprobs_of(const thimble_step& step) {
  return {step.top_logprobs, step.top_logprob_count};
}

struct [[nodiscard]] Status : thimble_error {
  [[nodiscard]] bool ok() const { return status == THIMBLE_OK; }

  // NUL-terminated.
  [[nodiscard]] std::array<char, 256> message() const {
    std::array<char, 256> text{};
    thimble_error_format(this, text.data(), text.size());
    return text;
  }

  // Calls a function of the C API, and adds its last argument.
  template <typename Function, typename... Arguments>
  static Status of(Function function, Arguments... arguments) {
    Status result{};
    function(arguments..., &result);
    return result;
  }
};

inline Status grammar_of_choices(std::span<const char* const> choices, std::span<uint32_t> words,
                                 size_t& count) {
  return Status::of(thimble_grammar_choices, choices.data(), choices.size(), words.data(),
                    words.size(), &count);
}

inline Status argument_of(const thimble_call& call, const char* name, std::span<char> text) {
  return Status::of(thimble_call_argument, &call, name, text.data(), text.size());
}

// It cannot move, because pools point to it.
class Model {
 public:
  Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  Status open(std::span<const std::byte> file) {
    return Status::of(thimble_model_open, &model_, file.data(), file.size());
  }
  Status verify_step(bool& done) { return Status::of(thimble_model_verify, &model_, &done); }
  Status verify() {
    bool done = false;
    Status status{};
    while (status.ok() && !done) status = verify_step(done);
    return status;
  }

  Status describe(ModelInfo& info) const {
    return Status::of(thimble_model_describe, get(), &info);
  }
  Status defaults(Request& request) const {
    return Status::of(thimble_request_defaults, get(), &request);
  }
  Status plan(const Options& options, Plan& plan) const {
    return Status::of(thimble_plan_memory, get(), &options, &plan);
  }
  Status longest_context(const Options& options, uint64_t arena_bytes, uint32_t& context) const {
    return Status::of(thimble_plan_context, get(), &options, arena_bytes, &context);
  }

  [[nodiscard]] const thimble_model* get() const { return &model_; }

 private:
  thimble_model model_{};
};

// A handle: the pool itself is in the arena.
class Pool {
 public:
  Status create(const Model& model, const Options& options, const Memory& memory) {
    return Status::of(thimble_pool_create, model.get(), &options, &memory, &pool_);
  }
  Status create(const Model& model, const Options& options, std::span<std::byte> arena) {
    Memory memory;
    memory.arena = arena.data();
    memory.arena_bytes = arena.size();
    return create(model, options, memory);
  }

  Status describe(PoolStats& stats) const {
    return Status::of(thimble_pool_describe, pool_, &stats);
  }
  Status tokenize(std::string_view text, std::span<Token> tokens, size_t& count) const {
    return Status::of(thimble_tokenize, pool_, text.data(), text.size(), tokens.data(),
                      tokens.size(), &count);
  }

  // Calls report(thimble_session*, const thimble_step&, const Status&) for each session that steps.
  template <typename Report>
  Status step(Report report, uint32_t& running) const {
    const thimble_step_report call = [](void* user, thimble_session* session,
                                        const thimble_step* made, const thimble_error* outcome) {
      (*static_cast<Report*>(user))(session, *made, Status{*outcome});
    };
    return Status::of(thimble_pool_step, pool_, call, &report, &running);
  }

  Status attach(std::span<const std::byte> file) const {
    return Status::of(thimble_pool_attach, pool_, file.data(), file.size());
  }
  Status attach(const thimble_storage& storage) const {
    const void* data = nullptr;
    size_t size = 0;
    if (storage.view != nullptr) storage.view(storage.user, &data, &size);
    return Status::of(thimble_pool_attach, pool_, data, size);
  }
  Status start_save(const thimble_storage& storage, thimble_session* session = nullptr) const {
    return Status::of(thimble_pool_save, pool_, &storage, session);
  }
  Status save_step(thimble_save_state& state) const {
    return Status::of(thimble_pool_save_step, pool_, &state);
  }
  // Starts a save and steps it to its end.
  Status save(const thimble_storage& storage, thimble_session* session,
              thimble_save_state& state) const {
    state = THIMBLE_SAVE_RUNNING;
    Status status = start_save(storage, session);
    while (status.ok() && state == THIMBLE_SAVE_RUNNING) status = save_step(state);
    return status;
  }
  void unpin() const { thimble_pool_unpin(pool_); }
  void wipe() const { thimble_pool_wipe(pool_); }
  Status verify_step(bool& done) const { return Status::of(thimble_pool_verify, pool_, &done); }

  [[nodiscard]] thimble_pool* get() const { return pool_; }

 private:
  thimble_pool* pool_ = nullptr;
};

// Closes its session when it is destroyed, so the arena has to outlive it.
class Session {
 public:
  Session() = default;
  Session(Session&& other) noexcept : session_(std::exchange(other.session_, nullptr)) {}
  Session& operator=(Session&& other) noexcept {
    std::swap(session_, other.session_);
    return *this;
  }
  ~Session() { close(); }

  Status open(const Pool& pool) {
    close();
    return Status::of(thimble_session_open, pool.get(), &session_);
  }
  void close() { thimble_session_close(std::exchange(session_, nullptr)); }

  Status start(std::span<const Token> tokens, const Request& request) const {
    return Status::of(thimble_session_start_tokens, session_, tokens.data(), tokens.size(),
                      &request);
  }
  Status start(std::string_view text, const Request& request) const {
    return Status::of(thimble_session_start_text, session_, text.data(), text.size(), &request);
  }
  Status start(std::span<const Message> chat, const Request& request) const {
    return Status::of(thimble_session_start_chat, session_, chat.data(), chat.size(), &request);
  }
  Status append(std::span<const Token> tokens, const Request& request) const {
    return Status::of(thimble_session_append, session_, tokens.data(), tokens.size(), &request);
  }

  Status save_reply(std::span<std::byte> data, size_t& size) const {
    return Status::of(thimble_session_save_reply, session_, data.data(), data.size(), &size);
  }
  Status resume(std::span<const std::byte> data, const Request& request) const {
    return Status::of(thimble_session_resume, session_, data.data(), data.size(), &request);
  }

  Status step(Step& step) const { return Status::of(thimble_session_step, session_, &step); }
  // Steps to the end of the request, and calls on_step(step) after each.
  template <typename OnStep>
  Status run(Step& last, OnStep on_step) const {
    do {
      if (const Status status = step(last); !status.ok()) return status;
      on_step(std::as_const(last));
    } while (last.stop == THIMBLE_STOP_NONE);
    return {};
  }
  Status run(Step& last) const {
    return run(last, [](const Step&) {});
  }

  [[nodiscard]] std::span<const Token> tokens() const {
    const Token* tokens = nullptr;
    size_t count = 0;
    thimble_session_tokens(session_, &tokens, &count, nullptr);
    return {tokens, count};
  }
  Status call(uint32_t number, std::span<char> buffer, Call& call) const {
    return Status::of(thimble_session_call, session_, number, buffer.data(), buffer.size(), &call);
  }
  Status pin() const { return Status::of(thimble_session_pin, session_); }
  void wipe() const { thimble_session_wipe(session_); }

  [[nodiscard]] thimble_session* get() const { return session_; }

 private:
  thimble_session* session_ = nullptr;
};

}  // namespace thimble
