#include "tools/hub/http.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <memory>
#include <thread>

#include "tools/util/files.hpp"
#include "tools/util/observer.hpp"

namespace thimble::tools {
namespace {

constexpr std::array<long, 6> kPassingStatuses = {408, 429, 500, 502, 503, 504};

// The number that follows `label` in a header.
std::optional<uint64_t> number_after(std::string_view label, const std::string& header) {
  const size_t at = header.find(label);
  if (at == std::string::npos || header.empty()) return std::nullopt;
  return std::strtoull(&header[at + label.size()], nullptr, 10);
}

class Transfer {
 public:
  Transfer(std::string url, const std::optional<std::string>& token, long timeout_seconds)
      : url_(std::move(url)) {
    if (!curl_) fail("libcurl could not be started");
    set(CURLOPT_URL, url_.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 8L);
    set(CURLOPT_USERAGENT, "thimble/" THIMBLE_VERSION);
    set(CURLOPT_ERRORBUFFER, error_.data());
    // Signals are the program's own.
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_NOPROGRESS, 0L);
    set(
        CURLOPT_XFERINFOFUNCTION, +[](void*, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
          return is_cancelled() ? 1 : 0;
        });
    set(CURLOPT_CONNECTTIMEOUT, timeout_seconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, timeout_seconds);
    for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
      if (const auto bundle = environment(name)) set(CURLOPT_CAINFO, bundle->c_str());
    }
    if (token) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, token->c_str());
    }
  }

  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  template <typename Value>
  [[nodiscard]] Value info(CURLINFO what) const {
    Value value{};
    curl_easy_getinfo(curl_.get(), what, &value);
    return value;
  }

  // A header's value in the first response that has it: the hub's redirect says more than the
  // storage behind it.
  [[nodiscard]] std::string header(const char* name) const {
    for (int response = 0; response <= info<long>(CURLINFO_REDIRECT_COUNT); ++response) {
      if (std::string value = header_of(name, response); !value.empty()) return value;
    }
    return {};
  }

  // -1 is the last response.
  [[nodiscard]] std::string header_of(const char* name, int response) const {
    curl_header* found = nullptr;
    const CURLHcode code = curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, response, &found);
    return code == CURLHE_OK ? found->value : "";
  }

  HttpReply perform() {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (thrown) std::rethrow_exception(thrown);
    if (code == CURLE_ABORTED_BY_CALLBACK) throw Cancelled();
    const long status = info<long>(CURLINFO_RESPONSE_CODE);
    if (std::ranges::count(kPassingStatuses, status) > 0) {
      throw NetworkFailure(join(url_, ": the server is busy or at fault (HTTP ", status, ')'),
                           asked_wait_seconds());
    }
    if (code != CURLE_OK) {
      const std::string message =
          join(url_, ": ", error_[0] != '\0' ? error_.data() : curl_easy_strerror(code));
      if (status == 0) throw Unreachable(message);
      throw NetworkFailure(message);
    }
    HttpReply reply{status, header("X-Error-Code"), header("X-Repo-Commit"),
                    header("X-Linked-Etag"), number_after("", header("X-Linked-Size"))};
    if (reply.etag.empty()) reply.etag = header_of("ETag", -1);
    if (reply.etag.starts_with("W/")) reply.etag.erase(0, 2);
    std::erase(reply.etag, '"');
    if (!reply.size) reply.size = number_after("", header_of("Content-Length", -1));
    reply.is_range = !header_of("Content-Range", -1).empty();
    return reply;
  }

  std::exception_ptr thrown;  // by a callback, which must not throw through libcurl

 private:
  [[nodiscard]] int64_t asked_wait_seconds() const {
    // The hub says when its rate limit is lifted as in `RateLimit: "api";r=0;t=55`.
    const std::string limit = header_of("RateLimit", -1);
    const uint64_t lifted =
        number_after("r=", limit) == 0U ? number_after("t=", limit).value_or(0) : 0;
    return std::max<int64_t>(info<curl_off_t>(CURLINFO_RETRY_AFTER), static_cast<int64_t>(lifted));
  }

  std::string url_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

struct Body {
  Transfer& transfer;
  const HttpClient::Receiver& receive;
  uint64_t received = 0;

  static size_t write(char* data, size_t /*one*/, size_t size, void* user) {
    Body& body = *static_cast<Body*>(user);
    try {
      if (body.transfer.info<long>(CURLINFO_RESPONSE_CODE) / 100 != 2) return size;
      // Some servers send a range with the status 200, so only this header says where it starts.
      const auto start = number_after("bytes ", body.transfer.header_of("Content-Range", -1));
      body.receive(start.value_or(0) + body.received, std::as_bytes(std::span(data, size)));
      body.received += size;
      return size;
    } catch (...) {
      body.transfer.thrown = std::current_exception();
      return 0;
    }
  }
};

}  // namespace

HttpReply HttpClient::head(const std::string& url) const {
  Transfer transfer(url, settings_.token, settings_.headers_timeout_seconds);
  transfer.set(CURLOPT_NOBODY, 1L);
  return transfer.perform();
}

HttpReply HttpClient::get(const std::string& url, uint64_t offset, const Receiver& receive) const {
  Transfer transfer(url, settings_.token, settings_.content_timeout_seconds);
  Body body{transfer, receive};
  transfer.set(CURLOPT_WRITEFUNCTION, &Body::write);
  transfer.set(CURLOPT_WRITEDATA, &body);
  if (offset > 0) transfer.set(CURLOPT_RANGE, join(offset, '-').c_str());
  return transfer.perform();
}

bool Retries::wait_after(const NetworkFailure& failure) {
  constexpr int kMostRetries = 5;
  constexpr int64_t kLongestWaitSeconds = 600;
  if (failures_ == kMostRetries || failure.wait_seconds > kLongestWaitSeconds) return false;
  const int64_t seconds =
      failure.wait_seconds > 0 ? failure.wait_seconds : 1 << std::min(failures_, 3);
  ++failures_;
  note(join(failure.what(), "; trying again in ", seconds, " s"));
  for (int64_t tenths = 0; tenths < 10 * seconds; ++tenths) {
    check_not_cancelled();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return true;
}

}  // namespace thimble::tools
