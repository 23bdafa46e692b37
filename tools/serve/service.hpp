// The server's paths.
#pragma once

#include <functional>

#include "tools/serve/access.hpp"
#include "tools/serve/keeper.hpp"

namespace thimble::tools {

struct ServiceOptions {
  std::string model_name;
  Access access;
  KeeperOptions keeper;
  json::object page_settings;
  std::function<void()> on_idle;
};

class Service : public Application {
 public:
  // Throws if the model cannot be loaded.
  explicit Service(ServiceOptions options);

  void screen(const HttpRequest& request, Headers& headers) override;
  void handle(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange) override;
  [[nodiscard]] HttpResponse refusal(const ApiError& error) const override {
    return error_response(error);
  }
  void count_response(unsigned status) override { ++counters_.responses[status]; }

  bool work() override;
  void drain() override;
  void abort() override;

 private:
  void check_ready();
  void submit(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange);
  // Answers every path but the two that generate.
  HttpResponse answer(const HttpRequest& request);
  [[nodiscard]] json::object model_entry() const;

  ServiceOptions options_;
  bool is_draining_ = false;
  int64_t started_;
  Counters counters_;
  Keeper keeper_;
};

}  // namespace thimble::tools
