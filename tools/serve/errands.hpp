// Requests that need no session: searches and embeddings. They take turns, a step each, between
// which the sockets are served.
#pragma once

#include <functional>
#include <list>

#include "tools/serve/http.hpp"

namespace thimble::tools {

class Errands {
 public:
  enum class Outcome : uint8_t { kDone, kMore, kBlocked };
  // It responds before it is done, or else throws an ApiError or a Failure.
  using Work = std::function<Outcome()>;

  explicit Errands(size_t places) : places_(places) {}

  // Throws an ApiError if the queue is full.
  void add(std::shared_ptr<Exchange> exchange, Work work);
  // Steps the next in turn. False if there is none.
  bool work();
  void fail_all(const ApiError& error);

 private:
  struct Errand {
    std::shared_ptr<Exchange> exchange;
    Work work;
  };

  void drop_abandoned();

  size_t places_;
  std::list<Errand> waiting_;
};

}  // namespace thimble::tools
