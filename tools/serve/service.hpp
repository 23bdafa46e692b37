// The server's paths.
#pragma once

#include <functional>

#include "tools/serve/access.hpp"
#include "tools/serve/document_reply.hpp"
#include "tools/serve/embeddings.hpp"
#include "tools/serve/errands.hpp"
#include "tools/serve/keeper.hpp"
#include "tools/serve/reloader.hpp"

namespace thimble::tools {

struct ServiceOptions {
  std::string model_name;
  Access access;
  uint32_t queue_places = 0;
  // A server has a language model, or documents, or both; or else an embedding model.
  std::optional<KeeperOptions> keeper;
  std::unique_ptr<Reloader<ServedDocuments>> documents;
  std::unique_ptr<Reloader<ServedEncoder>> encoder;
  bool writes_replies = false;  // with the language model, from the documents
  json::object page_settings;
  std::function<void()> on_idle;
  std::function<bool()> wants_reload;  // true once for each SIGHUP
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
  // Throws unless there is a language model with room for a request.
  Keeper& language_model();
  void generate(Api api, const HttpRequest& request, const std::shared_ptr<Exchange>& exchange);
  void ask_documents(Api api, const HttpRequest& request,
                     const std::shared_ptr<Exchange>& exchange);
  void embed(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange);
  void tend_files();
  // Answers every path that needs no model.
  HttpResponse answer(const HttpRequest& request);
  [[nodiscard]] json::object model_entry() const;

  ServiceOptions options_;
  bool is_draining_ = false;
  int64_t started_;
  Counters counters_;
  std::optional<Keeper> keeper_;
  Errands errands_;
};

}  // namespace thimble::tools
