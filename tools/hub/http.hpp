// The two kinds of request that a download needs, over libcurl, and the waits between attempts.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "tools/hub/hub_settings.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {

// A fault that may pass: a server that is busy or cannot be reached, or a transfer that broke.
struct NetworkFailure : Failure {
  explicit NetworkFailure(const std::string& message, int64_t asked_wait_seconds = 0)
      : Failure(message), wait_seconds(asked_wait_seconds) {}

  int64_t wait_seconds;  // as the server asks, or 0
};

// No server answered, or none may be asked.
struct Unreachable : NetworkFailure {
  using NetworkFailure::NetworkFailure;
};

struct HttpReply {
  long status = 0;
  std::string error_code;  // the hub's own, such as GatedRepo
  std::string commit;
  std::string etag;  // without quotes
  std::optional<uint64_t> size;
  bool is_range = false;
};

// Each request throws a NetworkFailure in place of a status that means "try again".
class HttpClient {
 public:
  // The token is sent only to the host of the URL asked for, not to one that it redirects to.
  explicit HttpClient(const HubSettings& settings) : settings_(settings) {}

  [[nodiscard]] HttpReply head(const std::string& url) const;

  // Asks for the body from `offset` on, though a server may start earlier. The body of a refusal
  // is not passed on.
  using Receiver = std::function<void(uint64_t offset, std::span<const std::byte> bytes)>;
  [[nodiscard]] HttpReply get(const std::string& url, uint64_t offset,
                              const Receiver& receive) const;

 private:
  const HubSettings& settings_;
};

// Five more attempts, after 1, 2, 4, 8 and 8 seconds, as in huggingface_hub.
class Retries {
 public:
  // False if it is time to give up.
  bool wait_after(const NetworkFailure& failure);

 private:
  int failures_ = 0;
};

}  // namespace thimble::tools
