#include "tools/serve/service.hpp"

#include <algorithm>
#include <array>
#include <ctime>

#include "tools/serve/page.hpp"
#include "tools/util/failure.hpp"
#include "tools/util/url.hpp"

namespace thimble::tools {
namespace {

enum class Page : uint8_t {
  kChat,
  kCompletion,
  kResponses,
  kEmbeddings,
  kModels,
  kModel,
  kWipe,
  kMetrics,
  kHealth,
  kFile,
  kSettings
};

struct Route {
  std::string_view path;
  std::string_view method;
  Page page;
  bool needs_key;
};

constexpr std::string_view kModelPath = "/v1/models/";
constexpr std::array<Route, 10> kRoutes = {{{"/v1/chat/completions", "POST", Page::kChat, true},
                                            {"/v1/completions", "POST", Page::kCompletion, true},
                                            {"/v1/responses", "POST", Page::kResponses, true},
                                            {"/v1/embeddings", "POST", Page::kEmbeddings, true},
                                            {"/v1/models", "GET", Page::kModels, true},
                                            {kModelPath, "GET", Page::kModel, true},
                                            {"/wipe", "POST", Page::kWipe, true},
                                            {"/metrics", "GET", Page::kMetrics, true},
                                            {"/health", "GET", Page::kHealth, false},
                                            {"/kiosk.json", "GET", Page::kSettings, false}}};

// With trusted types and no policy, the browser itself refuses to turn a string into markup.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

// Null if the page has no file at `path`.
const PageFile* page_file_at(std::string_view path) {
  const auto file = std::ranges::find(kPageFiles, path, &PageFile::path);
  return file == kPageFiles.end() ? nullptr : &*file;
}

Route route_of(const HttpRequest& request) {
  if (const PageFile* file = page_file_at(request.path))
    return {file->path, "GET", Page::kFile, false};
  const std::string_view path = request.path.starts_with(kModelPath) ? kModelPath : request.path;
  const auto route = std::ranges::find(kRoutes, path, &Route::path);
  if (route == kRoutes.end()) throw ApiError(404, "unknown_url", "there is no such path");
  return *route;
}

HttpResponse text_response(std::string_view type, std::string_view text, Headers headers = {}) {
  return {200, join(type, "; charset=utf-8"), std::string(text), std::move(headers)};
}

ApiError shutting_down() { return {503, "shutting_down", "the server is shutting down"}; }

}  // namespace

Service::Service(ServiceOptions options)
    : options_(std::move(options)),
      started_(std::time(nullptr)),
      errands_(size_t{options_.queue_places} + 1) {
  if (options_.keeper) keeper_.emplace(*options_.keeper, counters_);
}

void Service::screen(const HttpRequest& request, Headers& headers) {
  options_.access.check_host(request);
  options_.access.check_origin(request, headers);
  const Route route = route_of(request);
  if (request.method == route.method) {
    if (route.needs_key) options_.access.check_key(request);
    return;
  }
  headers.emplace_back("Allow", route.method);
  if (request.method == "OPTIONS") return;
  throw ApiError(405, "method_not_allowed", join(route.path, " takes only ", route.method));
}

void Service::handle(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange) {
  const Route route = route_of(request);
  if (request.method == "OPTIONS") {
    exchange->respond(
        {.status = 204,
         .headers = {{"Access-Control-Allow-Methods", std::string(route.method)},
                     {"Access-Control-Allow-Headers", request.asked_headers.value_or("")}}});
  } else if (route.page == Page::kChat) {
    generate(Api::kChat, request, exchange);
  } else if (route.page == Page::kCompletion) {
    generate(Api::kCompletions, request, exchange);
  } else if (route.page == Page::kResponses) {
    generate(Api::kResponses, request, exchange);
  } else if (route.page == Page::kEmbeddings) {
    embed(request, exchange);
  } else {
    exchange->respond(answer(request));
  }
}

void Service::check_ready() {
  if (is_draining_) throw shutting_down();
  if (keeper_) keeper_->check_ready();
  if (options_.documents) options_.documents->get();
  if (options_.encoder) options_.encoder->get();
}

Keeper& Service::language_model() {
  if (is_draining_) throw shutting_down();
  if (!keeper_)
    throw ApiError(404, "model_not_found", "this server has no language model", "model");
  keeper_->check_ready();
  if (keeper_->scheduler().has_room()) return *keeper_;
  throw ApiError(503, "server_busy", "every session is in use, and the queue is full");
}

void Service::generate(Api api, const HttpRequest& request,
                       const std::shared_ptr<Exchange>& exchange) {
  if (options_.documents && api != Api::kCompletions) {
    ask_documents(api, request, exchange);
    return;
  }
  Keeper& keeper = language_model();
  keeper.scheduler().submit(read_request(api, request, keeper.offer()), options_.model_name,
                            exchange);
}

void Service::ask_documents(Api api, const HttpRequest& request,
                            const std::shared_ptr<Exchange>& exchange) {
  if (is_draining_) throw shutting_down();
  Task chat = read_request(api, request,
                           options_.writes_replies ? language_model().offer() : quoting_offer());
  std::vector<std::string> questions = questions_in(chat);
  errands_.add(exchange, [this, exchange, wipes = counters_.wipes, chat = std::move(chat),
                          questions = std::move(questions)] {
    Answer answer;
    const auto ask = [&](const ServedDocuments& served) {
      answer = served.answerer.answer(questions);
    };
    if (!options_.documents->try_using(ask)) return Errands::Outcome::kBlocked;
    if (answer.is_answered && options_.writes_replies && keeper_) {
      // It was let in, so it is not turned away now because the server is draining.
      keeper_->check_ready();
      keeper_->scheduler().submit(for_writing(chat, answer, keeper_->offer()), options_.model_name,
                                  exchange, counters_.wipes != wipes);
    } else {
      respond_with_quote(chat, answer, options_.model_name, exchange);
    }
    ++(answer.is_answered ? counters_.answered : counters_.declined);
    return Errands::Outcome::kDone;
  });
}

void Service::embed(const HttpRequest& request, const std::shared_ptr<Exchange>& exchange) {
  if (is_draining_) throw shutting_down();
  if (!options_.encoder) {
    throw ApiError(404, "model_not_found", "this server was not started with an embedding model",
                   "model");
  }
  errands_.add(exchange, [this, exchange, asked = EmbeddingRequest(request.body)]() mutable {
    bool is_done = false;
    const auto step = [&](const ServedEncoder& served) { is_done = asked.step(served); };
    if (!options_.encoder->try_using(step)) return Errands::Outcome::kBlocked;
    if (!is_done) return Errands::Outcome::kMore;
    exchange->respond(json_response(asked.response(options_.model_name)));
    return Errands::Outcome::kDone;
  });
}

json::object Service::model_entry() const {
  json::object entry = {{"id", options_.model_name},
                        {"object", "model"},
                        {"created", started_},
                        {"owned_by", "thimble"}};
  if (keeper_) entry["max_model_len"] = keeper_->plan().context;
  return entry;
}

HttpResponse Service::answer(const HttpRequest& request) {
  json::object body;
  switch (route_of(request).page) {
    case Page::kFile: {
      const PageFile& file = *page_file_at(request.path);
      return text_response(file.type, file.text, {{"Content-Security-Policy", kPagePolicy}});
    }
    case Page::kSettings: return json_response(options_.page_settings);
    case Page::kMetrics:
      return text_response(
          "text/plain; version=0.0.4",
          server_metrics(counters_) +
              (keeper_ ? model_metrics(keeper_->plan(), keeper_->stats(), counters_) : ""));
    case Page::kModels:
      body["object"] = "list";
      body["data"].emplace_array().emplace_back(model_entry());
      return json_response(body);
    case Page::kModel:
      if (percent_decoded(request.path.substr(kModelPath.size())) == options_.model_name) {
        return json_response(model_entry());
      }
      throw ApiError(404, "model_not_found", "the only model is " + options_.model_name, "model");
    case Page::kWipe:
      ++counters_.wipes;
      if (keeper_) keeper_->wipe();
      zero_unused_stack();
      return {204};
    default:
      check_ready();
      body["status"] = "ok";
      return json_response(body);
  }
}

void Service::tend_files() {
  const bool wants_reload = options_.wants_reload();
  const auto tend = [&](const auto& reloader) {
    if (!reloader) return;
    if (wants_reload) reloader->reload();
    reloader->tend();
  };
  tend(options_.documents);
  tend(options_.encoder);
  if (wants_reload && !options_.documents && !options_.encoder) {
    note(
        "SIGHUP changes nothing here: the model and --system-file are loaded again when they "
        "change");
  }
}

bool Service::work() {
  tend_files();
  const bool ran_errand = errands_.work();
  if ((keeper_ && keeper_->work()) || ran_errand) return true;
  options_.on_idle();
  return false;
}

void Service::drain() {
  is_draining_ = true;
  if (keeper_) keeper_->drain();
}

void Service::abort() {
  errands_.fail_all(shutting_down());
  if (keeper_) keeper_->fail_all(shutting_down());
}

}  // namespace thimble::tools
