#include "tools/python/native/model.hpp"

#include <algorithm>

namespace thimble::python {
namespace {

constexpr size_t kMostReplies = 64;
constexpr size_t kMostIdleSeats = 2;

}  // namespace

LanguageModel::LanguageModel(const OpenSettings& settings, const thimble_observer& observer)
    : Closable(settings, THIMBLE_KIND_LANGUAGE, observer), kv_(settings.kv) {
  Options& options = loaded->options;
  options.context = settings.context;
  options.kv = c_string(kv_, "kv");
  check(Status::of(thimble_plan_memory, get(), &options, &plan_));
  for (const char* warning : {&plan_.kv_warning[0], &plan_.weights_warning[0]}) {
    if (*warning != '\0') observer.warn(observer.user, warning);
  }
  give_back(take_seat());
}

const thimble_model* LanguageModel::get() const { return thimble_hosted_model(loaded->file.get()); }

std::vector<Token> LanguageModel::tokenize(const std::string& text) {
  const auto lock = lock_open();
  uint64_t scratch_bytes = 0;
  check(Status::of(thimble_plan_tokenize, get(), text.size(), &scratch_bytes));
  Arena scratch;
  check(Status::of(thimble_map_arena, scratch_bytes, false, &scratch));
  std::vector<Token> tokens;
  for (size_t count = text.size() / 2;;) {
    tokens.resize(count);
    const Status status = Status::of(thimble_model_tokenize, get(), text.data(), text.size(),
                                     scratch.data, scratch.size, tokens.data(), count, &count);
    if (count > tokens.size()) continue;
    check(status);
    tokens.resize(count);
    return tokens;
  }
}

void LanguageModel::close() {
  if (is_inherited()) return;
  const std::scoped_lock lock(mutex);
  taken_.clear();
  idle_.clear();
  loaded.reset();
}

LanguageModel::Seat* LanguageModel::take_seat() {
  if (taken_.size() == kMostReplies) {
    throw Error(std::to_string(kMostReplies) + " replies are under way: finish or close one",
                THIMBLE_BUSY);
  }
  if (idle_.empty()) {
    std::list<Seat> made(1);
    Seat& seat = made.front();
    check(Status::of(thimble_map_arena, plan_.arena_bytes, false, &seat.arena));
    Memory memory;
    memory.arena = seat.arena.data;
    memory.arena_bytes = seat.arena.size;
    check(Status::of(thimble_pool_create, get(), &loaded->options, &memory, &seat.pool));
    idle_.swap(made);
  }
  check(Status::of(thimble_session_open, idle_.front().pool, &idle_.front().session));
  taken_.splice(taken_.begin(), idle_, idle_.begin());
  return &taken_.front();
}

void LanguageModel::give_back(const Seat* seat) noexcept {
  const auto found = std::ranges::find(taken_, seat, [](const Seat& each) { return &each; });
  if (found == taken_.end()) return;
  thimble_session_close(std::exchange(found->session, nullptr));
  idle_.splice(idle_.begin(), taken_, found);
  if (idle_.size() > kMostIdleSeats) idle_.pop_back();
}

void LanguageModel::release(Seat*& seat) noexcept {
  if (is_inherited()) return;
  const std::scoped_lock lock(mutex);
  give_back(std::exchange(seat, nullptr));
}

}  // namespace thimble::python
