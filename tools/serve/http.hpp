// HTTP as the rest of the server sees it. Only http_server.cpp knows of sockets.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace thimble::tools {

using Headers = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;  // HEAD arrives as GET
  std::string path;    // without a query
  std::optional<std::string> host, origin, authorization, asked_headers;
  std::string client;  // its IP address
  std::string body;
};

struct HttpResponse {
  unsigned status = 200;
  std::string content_type;
  std::string body;
  Headers headers;
};

// A request that is refused. The message may quote the request, so it is never logged.
struct ApiError : std::runtime_error {
  ApiError(unsigned http_status, std::string error_code, const std::string& message,
           std::string parameter = {})
      : std::runtime_error(message),
        status(http_status),
        code(std::move(error_code)),
        param(std::move(parameter)) {}

  unsigned status;
  std::string code;
  std::string param;
};

// The way back to a client, for one response. Nothing here blocks, or fails if the client has left.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual void respond(const HttpResponse& response) = 0;
  // Starts a stream of server-sent events, in place of a single response.
  virtual void open_stream() = 0;
  // `name` may be empty.
  virtual void send_event(std::string_view data, std::string_view name) = 0;
  virtual void close_stream() = 0;

  [[nodiscard]] virtual bool is_gone() const = 0;
};

inline constexpr std::chrono::milliseconds kLongestRest{250};

class Application {
 public:
  virtual ~Application() = default;

  // Sees a request before its body is read, and may add to the response's headers. This and
  // `handle` throw an ApiError to refuse it.
  virtual void screen(const HttpRequest& request, Headers& headers) = 0;
  virtual void handle(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange) = 0;
  [[nodiscard]] virtual HttpResponse refusal(const ApiError& error) const = 0;
  virtual void count_response(unsigned status) = 0;

  // Does a bounded piece of work, between which the sockets are served. False if there was none;
  // it is then called again at the next event, or after kLongestRest.
  virtual bool work() = 0;
  // Take nothing new; and later, fail whatever is left.
  virtual void drain() = 0;
  virtual void abort() = 0;
};

inline constexpr size_t kMaxHeaderBytes = 16384;

struct HttpLimits {
  uint64_t body_bytes;
  uint32_t connections;
  double idle_seconds;  // to start a request, to finish sending it, and to take what was written
  double drain_seconds;
};

class HttpServer {
 public:
  // Binds at once. `host` is an IP address or "localhost"; a port of 0 takes a free one.
  HttpServer(const std::string& host, uint16_t port, const HttpLimits& limits);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  [[nodiscard]] std::string url() const;
  [[nodiscard]] bool is_loopback() const;

  // On the calling thread, until SIGTERM or SIGINT has drained it. A second signal cuts that short.
  void run(Application& application);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace thimble::tools
