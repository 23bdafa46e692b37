// A language model. Each reply that is under way has a pool of its own, so that none has to wait
// for another to end, and they take turns with the threads.
#pragma once

#include <list>
#include <vector>

#include "tools/python/native/support.hpp"

namespace thimble::python {

class LanguageModel : public Closable {
 public:
  // A pool and its one session.
  struct Seat {
    Arena arena;
    thimble_pool* pool = nullptr;
    thimble_session* session = nullptr;  // is open while the seat is taken
  };

  LanguageModel(const OpenSettings& settings, const thimble_observer& observer);

  [[nodiscard]] uint32_t context() const { return plan_.context; }
  std::vector<Token> tokenize(const std::string& text);
  void close();

  // These need lock_open(). A seat lasts until it is given back, or the model is closed.
  [[nodiscard]] const thimble_model* get() const;
  Seat* take_seat();
  void give_back(const Seat* seat) noexcept;

  // Gives a seat back, and sets `seat` to null. It takes the lock, and a closed model too.
  void release(Seat*& seat) noexcept;

 private:
  std::string kv_;
  Plan plan_;
  std::list<Seat> taken_;
  std::list<Seat> idle_;  // the newest first, whose cache is the likeliest to be of use
};

}  // namespace thimble::python
