// One thread serves the sockets and steps the model in turn, so nothing here needs a lock.
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <csignal>
#include <set>

#include "tools/serve/http.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Parser = http::request_parser<http::string_body>;
using Clock = asio::steady_timer::clock_type;

// How long a refused client may go on sending. Closing on unread data would reset the connection,
// and lose the response.
constexpr double kLingerSeconds = 2;
constexpr double kAcceptRetrySeconds = 0.1;
constexpr int kHandlersBetweenSteps = 512;

Clock::duration duration_of(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

class Connection;

// What the connections share.
struct Site {
  HttpLimits limits;
  Application* application = nullptr;
  std::set<std::shared_ptr<Connection>> connections;
  bool draining = false;
};

// A connection keeps reading while a request is answered, which is how it learns that the client
// has left.
class Connection : public Exchange, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, tcp::socket socket)
      : site_(site), socket_(std::move(socket)), timer_(socket_.get_executor()) {}

  void start() {
    error_code ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
    client_ = socket_.remote_endpoint(ignored).address().to_string();
    await_request();
    if (site_.connections.size() > site_.limits.connections) {
      refuse_and_close({503, "too_many_connections", "the server has too many connections"});
    }
  }

  void close() {
    const auto keep = shared_from_this();
    state_ = State::kClosed;
    error_code ignored;
    std::ignore = socket_.close(ignored);
    timer_.cancel();
    site_.connections.erase(keep);
  }

  void close_if_idle() {
    if (state_ == State::kReading && !has_begun_) close();
  }

  void respond(const HttpResponse& response) override {
    std::string text = head(response);
    if (response.status != 204) text += join("Content-Length: ", response.body.size(), "\r\n");
    text += "\r\n";
    finish(head_only_ ? text : text + response.body);
  }

  void open_stream() override {
    keep_alive_ &= is_chunked_;
    send(head({200, "text/event-stream"}) +
         (is_chunked_ ? "Transfer-Encoding: chunked\r\n\r\n" : "\r\n"));
  }

  void send_event(std::string_view data, std::string_view name) override {
    const std::string event =
        join(name.empty() ? "" : join("event: ", name, '\n'), "data: ", data, "\n\n");
    send(is_chunked_ ? join(std::hex, event.size(), "\r\n", event, "\r\n") : event);
  }

  void close_stream() override { finish(is_chunked_ ? "0\r\n\r\n" : ""); }

  [[nodiscard]] bool is_gone() const override { return state_ == State::kClosed; }

 private:
  enum class State : uint8_t { kReading, kAnswering, kFlushing, kLingering, kClosed };

  void await_request() {
    state_ = State::kReading;
    parser_ = std::make_unique<Parser>();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(site_.limits.body_bytes);
    headers_.clear();
    request_ = {};
    header_bytes_ = 0;
    has_begun_ = head_only_ = false;
    set_deadline(site_.limits.idle_seconds);
    parse();
    read();
  }

  void set_deadline(double seconds) {
    timer_.expires_after(duration_of(seconds));
    timer_.async_wait([self = shared_from_this()](error_code error) {
      if (error || self->timer_.expiry() > Clock::now()) return;
      if (self->state_ == State::kReading && self->has_begun_) {
        self->refuse_and_close({408, "request_timeout", "the request took too long to arrive"});
      } else {
        self->close();
      }
    });
  }

  void read() {
    const bool has_room = state_ == State::kReading || inbox_.size() <= kMaxHeaderBytes;
    if (is_reading_ || state_ == State::kClosed || !has_room) return;
    is_reading_ = true;
    socket_.async_read_some(
        asio::buffer(landing_),
        [self = shared_from_this()](error_code error, size_t size) { self->on_read(error, size); });
  }

  void on_read(error_code error, size_t size) {
    is_reading_ = false;
    if (state_ == State::kReading || keep_alive_) inbox_.append(landing_.data(), size);
    std::fill_n(landing_.begin(), size, '\0');
    if (error && state_ == State::kFlushing) {
      keep_alive_ = false;  // it may have only stopped sending, and the answer is ready
    } else if (error) {
      close();
    } else {
      parse();
      read();
    }
  }

  void parse() {
    try {
      while (state_ == State::kReading && !inbox_.empty() && parse_some()) {
      }
    } catch (const ApiError& error) {
      refuse_and_close(error);
    }
  }

  // False if it needs more.
  bool parse_some() {
    if (!std::exchange(has_begun_, true)) set_deadline(site_.limits.idle_seconds);
    const bool had_header = parser_->is_header_done();
    error_code error;
    const size_t used = parser_->put(asio::buffer(inbox_), error);
    inbox_.substr(used).swap(inbox_);  // unlike `erase`, it keeps no copy
    const bool needs_more = error == http::error::need_more;
    if (!had_header) header_bytes_ += used;
    if (error == http::error::header_limit || header_bytes_ > kMaxHeaderBytes ||
        (needs_more && inbox_.size() > kMaxHeaderBytes)) {
      throw ApiError(431, "headers_too_large",
                     join("the headers have more than ", kMaxHeaderBytes, " bytes"));
    }
    if (error == http::error::body_limit) {
      throw ApiError(413, "request_too_large",
                     join("the body has more than ", site_.limits.body_bytes, " bytes"));
    }
    if (error && !needs_more) {
      throw ApiError(400, "bad_http", "the request is not valid HTTP: " + error.message());
    }
    if (!had_header && parser_->is_header_done()) on_header();
    if (parser_->is_done()) dispatch();
    return !needs_more;
  }

  void on_header() {
    const auto& message = parser_->get();
    const auto field = [&](http::field name) -> std::optional<std::string> {
      if (message.count(name) > 1) {
        throw ApiError(400, "bad_http", join("the header ", name, " is given twice"));
      }
      return message.count(name) == 0 ? std::nullopt : std::optional(std::string(message[name]));
    };
    head_only_ = message.method() == http::verb::head;
    is_chunked_ = message.version() >= 11;
    keep_alive_ = is_chunked_ && message.keep_alive();
    request_ = {head_only_ ? "GET" : std::string(message.method_string()),
                std::string(message.target().substr(0, message.target().find('?'))),
                field(http::field::host),
                field(http::field::origin),
                field(http::field::authorization),
                field(http::field::access_control_request_headers),
                client_};
    site_.application->screen(request_, headers_);
    if (!parser_->is_done() &&
        boost::beast::iequals(message[http::field::expect], "100-continue")) {
      send("HTTP/1.1 100 Continue\r\n\r\n");
    }
  }

  void dispatch() {
    state_ = State::kAnswering;
    timer_.expires_at(Clock::time_point::max());
    HttpRequest request = std::move(request_);
    request.body = std::move(parser_->get().body());
    try {
      site_.application->handle(request, shared_from_this());
    } catch (const ApiError& error) {
      respond(site_.application->refusal(error));
    } catch (const std::exception&) {
      // Such as a lack of memory. Its text is not logged, in case it quotes the request.
      warn("a request could not be read");
      respond(site_.application->refusal({500, "internal_error", "the request could not be read"}));
    }
  }

  void refuse_and_close(const ApiError& error) {
    keep_alive_ = false;
    parser_.reset();
    std::string().swap(inbox_);
    respond(site_.application->refusal(error));
  }

  // Without the blank line that ends it.
  std::string head(const HttpResponse& response) {
    site_.application->count_response(response.status);
    keep_alive_ &= !site_.draining;
    std::string text = join("HTTP/1.1 ", response.status, ' ',
                            http::obsolete_reason(http::int_to_status(response.status)),
                            "\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n");
    if (!response.content_type.empty()) text += "Content-Type: " + response.content_type + "\r\n";
    if (!keep_alive_) text += "Connection: close\r\n";
    for (const Headers* headers : {&std::as_const(headers_), &response.headers}) {
      for (const auto& [name, value] : *headers) text += join(name, ": ", value, "\r\n");
    }
    return text;
  }

  void finish(std::string_view last) {
    if (state_ == State::kClosed) return;
    state_ = State::kFlushing;
    send(last);
  }

  // A slow reader is buffered for, so that it holds no session. A reply bounds the buffer.
  void send(std::string_view bytes) {
    if (state_ == State::kClosed) return;
    outbox_ += bytes;
    if (is_writing_) return;
    is_writing_ = true;
    outbox_.swap(in_flight_);
    if (state_ != State::kReading) set_deadline(site_.limits.idle_seconds);
    asio::async_write(
        socket_, asio::buffer(in_flight_),
        [self = shared_from_this()](error_code error, size_t) { self->on_written(error); });
  }

  void on_written(error_code error) {
    is_writing_ = false;
    std::string().swap(in_flight_);
    if (error) {
      close();
    } else if (!outbox_.empty()) {
      send({});
    } else if (state_ == State::kAnswering) {
      timer_.expires_at(Clock::time_point::max());
    } else if (state_ == State::kFlushing && keep_alive_ && !site_.draining) {
      await_request();
    } else if (state_ == State::kFlushing) {
      state_ = State::kLingering;
      keep_alive_ = false;
      std::string().swap(inbox_);
      std::ignore = socket_.shutdown(tcp::socket::shutdown_send, error);
      set_deadline(kLingerSeconds);
      read();
    }
  }

  Site& site_;
  tcp::socket socket_;
  std::string client_;
  asio::steady_timer timer_;
  State state_ = State::kReading;

  std::array<char, 4096> landing_{};
  std::string inbox_;  // what the parser has not taken yet
  std::unique_ptr<Parser> parser_;
  size_t header_bytes_ = 0;
  HttpRequest request_;
  bool is_reading_ = false;
  bool has_begun_ = false;

  Headers headers_;
  std::string outbox_;
  std::string in_flight_;
  bool is_writing_ = false;
  bool keep_alive_ = false;
  bool is_chunked_ = true;
  bool head_only_ = false;
};

}  // namespace

class HttpServer::Loop {
 public:
  Loop(const tcp::endpoint& endpoint, const HttpLimits& limits) : site_{limits} {
    try {
      acceptor_ = tcp::acceptor(io_, endpoint);
    } catch (const boost::system::system_error& error) {
      fail("cannot listen on ", endpoint, ": ", error.code().message());
    }
    endpoint_ = acceptor_.local_endpoint();
  }

  [[nodiscard]] const tcp::endpoint& endpoint() const { return endpoint_; }

  void run(Application& application) {
    site_.application = &application;
    signals_.add(SIGTERM);
    signals_.add(SIGINT);
    await_signal();
    accept();
    for (bool busy = true; !is_cut_ && (busy || !site_.draining || !site_.connections.empty());) {
      if (!busy) io_.run_one_for(kLongestRest);
      serve_ready();
      busy = application.work();
    }
    application.abort();
    serve_ready();
    while (!site_.connections.empty()) (*site_.connections.begin())->close();
  }

 private:
  void serve_ready() {
    for (int i = 0; i < kHandlersBetweenSteps && io_.poll_one() > 0; ++i) {
    }
  }

  void accept() {
    if (site_.draining) return;
    // Connections over the limit are told so, but that too takes a descriptor for a while.
    if (site_.connections.size() >= size_t{2} * site_.limits.connections) {
      accept_later();
      return;
    }
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (error || site_.draining) {
        accept_later();
        return;
      }
      (*site_.connections.insert(std::make_shared<Connection>(site_, std::move(socket))).first)
          ->start();
      accept();
    });
  }

  void accept_later() {
    retry_.expires_after(duration_of(kAcceptRetrySeconds));
    retry_.async_wait([this](error_code) { accept(); });
  }

  void await_signal() {
    signals_.async_wait([this](error_code, int) {
      is_cut_ = std::exchange(site_.draining, true);
      if (is_cut_) return;
      acceptor_.close();
      site_.application->drain();
      for (const auto& connection : std::set(site_.connections)) connection->close_if_idle();
      patience_.expires_after(duration_of(site_.limits.drain_seconds));
      patience_.async_wait([this](error_code) { is_cut_ = true; });
      await_signal();
    });
  }

  asio::io_context io_{1};
  Site site_;
  tcp::acceptor acceptor_{io_};
  tcp::endpoint endpoint_;
  asio::signal_set signals_{io_};
  asio::steady_timer retry_{io_};
  asio::steady_timer patience_{io_};
  bool is_cut_ = false;
};

HttpServer::HttpServer(const std::string& host, uint16_t port, const HttpLimits& limits) {
  error_code error;
  const auto address = asio::ip::make_address(host == "localhost" ? "127.0.0.1" : host, error);
  if (error) throw UsageError("--host must be an IP address, or localhost");
  loop_ = std::make_unique<Loop>(tcp::endpoint(address, port), limits);
}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const { return join("http://", loop_->endpoint()); }
bool HttpServer::is_loopback() const { return loop_->endpoint().address().is_loopback(); }
void HttpServer::run(Application& application) { loop_->run(application); }

}  // namespace thimble::tools
