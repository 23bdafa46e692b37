// What the module's classes share. Only module.cpp knows of Python: the rest runs without the GIL,
// on copies of its arguments, and has to be safe under any order of calls from any threads.
#pragma once

#include <thimble_hosted.h>
#include <unistd.h>

#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thimble.hpp>

namespace thimble::python {

struct Error : std::runtime_error {
  explicit Error(const std::string& message, thimble_status cause = THIMBLE_INVALID_ARGUMENT)
      : std::runtime_error(message), status(cause) {}

  thimble_status status;
};

inline void check(const Status& status) {
  if (status.ok()) return;
  if (status.status != THIMBLE_SYSTEM) throw Error(status.message().data(), status.status);
  const std::string cause = std::generic_category().message(static_cast<int>(status.needed));
  throw Error(status.detail + (": " + cause), status.status);
}

// Calls a function of thimble_hosted.h, and adds its last argument.
template <typename Function, typename... Arguments>
void call_hosted(Function function, Arguments... arguments) {
  const thimble_failure* failure = nullptr;
  if (function(arguments..., &failure) == THIMBLE_OK) return;
  const std::unique_ptr<const thimble_failure, decltype(&thimble_failure_free)> owned(
      failure, thimble_failure_free);
  throw Error(failure->message, failure->status);
}

// A NUL would end the text early, in silence.
inline const char* c_string(const std::string& text, const std::string& what) {
  if (text.find('\0') != std::string::npos) throw std::invalid_argument(what + " has a NUL in it");
  return text.c_str();
}

// Owns a C struct whose contents `kFree` frees.
template <typename Struct, void (*kFree)(Struct*)>
struct Owned : Struct {
  Owned() : Struct{} {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { kFree(this); }
};

using Grammar = Owned<thimble_grammar, thimble_grammar_free>;
using Arena = Owned<thimble_mapping, thimble_unmap>;

// A forked child has its parent's objects, but not the threads that they wait for or are locked by.
class ProcessBound {
 public:
  [[nodiscard]] bool is_inherited() const { return process_ != getpid(); }
  void check_process() const {
    if (!is_inherited()) return;
    throw Error("it belongs to the process that this one was forked from: open the model here");
  }

 private:
  pid_t process_ = getpid();
};

// Makes a ProcessBound object, which a child leaves alone and never destroys.
template <typename Object, typename... Arguments>
std::shared_ptr<Object> make_bound(Arguments&&... arguments) {
  return {new Object(std::forward<Arguments>(arguments)...), [](Object* object) {
            if (!object->is_inherited()) delete object;
          }};
}

struct OpenSettings {
  std::string name;
  uint32_t threads = 0;  // 0, here and below, is the default
  uint32_t context = 0;
  std::string kv;
};

// A model's file, and the threads that run it.
struct Loaded {
  Loaded(const OpenSettings& settings, thimble_kind kind, const thimble_observer& observer) {
    Sized<thimble_open_options> how;
    how.kind = kind;
    how.threads = settings.threads != 0 ? settings.threads : thimble_default_threads();
    how.observer = &observer;
    thimble_threads* started = nullptr;
    check(Status::of(thimble_threads_create, how.threads, &started));
    threads.reset(started);
    thimble_threads_use(started, &options);
    thimble_hosted* opened = nullptr;
    call_hosted(thimble_hosted_open, c_string(settings.name, "the name"), &how, &opened);
    file.reset(opened);
  }

  std::unique_ptr<thimble_hosted, void (*)(thimble_hosted*)> file{nullptr, thimble_hosted_close};
  std::unique_ptr<thimble_threads, void (*)(thimble_threads*)> threads{nullptr,
                                                                       thimble_threads_destroy};
  Options options;
};

// What a language model and an encoder have in common: one call at a time, until it is closed.
class Closable : public ProcessBound {
 public:
  [[nodiscard]] std::unique_lock<std::mutex> lock_open() {
    check_process();
    std::unique_lock lock(mutex);
    if (!loaded) throw Error("the model is closed");
    return lock;
  }

  const std::string& path() const { return path_; }

 protected:
  Closable(const OpenSettings& settings, thimble_kind kind, const thimble_observer& observer)
      : loaded(std::make_unique<Loaded>(settings, kind, observer)),
        path_(thimble_hosted_path(loaded->file.get())) {}

  std::mutex mutex;
  std::unique_ptr<Loaded> loaded;  // null once it is closed

 private:
  std::string path_;
};

}  // namespace thimble::python
