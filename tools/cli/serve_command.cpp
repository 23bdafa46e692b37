// serve.
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "runtime/model/model.hpp"
#include "tools/cli/document_chat.hpp"
#include "tools/cli/documents.hpp"
#include "tools/cli/encoder_commands.hpp"
#include "tools/cli/pinning.hpp"
#include "tools/hub/resolve.hpp"
#include "tools/serve/heap.hpp"
#include "tools/serve/page_settings.hpp"
#include "tools/serve/service.hpp"
#include "tools/util/format.hpp"

namespace thimble::tools {
namespace {

constexpr uint32_t kDefaultSessions = 2;
constexpr uint32_t kLeastFreeTokens = 32;

// Reads the document, pins it and saves it, a step at a time. This is the server's only save, and
// it comes before the pool's first visitor.
class Preparation {
 public:
  Preparation(const GenerateFlags& flags, const std::optional<std::string>& document,
              HostedSession& hosted)
      : path_(flags.prefix_cache), hosted_(hosted) {
    if (!path_.empty()) {
      const bool read_only = flags.prefix_read_only || !document;
      may_save_ = attach_prefix_file(path_, read_only, file_.emplace(path_), hosted.pool);
    }
    if (!document) return;
    // What the file has of this document is reused, and the rest of it is dropped.
    hosted.pool.unpin();
    Request request;
    request.no_reply = true;
    request.thinking = flags.thinking;
    check_request(
        hosted.session.start(std::array{message(THIMBLE_ROLE_SYSTEM, *document)}, request));
    const size_t tokens = hosted.session.tokens().size();
    if (tokens + kLeastFreeTokens > hosted.plan.context) {
      fail("the system prompt takes ", tokens, " of the context's ", hosted.plan.context,
           " tokens, which leaves no room for a question; shorten it or raise --ctx");
    }
    pinning_.emplace(hosted.session, "reading the document");
  }

  // True when it is done.
  bool step() {
    if (pinning_) {
      if (pinning_->step()) start_saving(pinning_->last());
    } else if (is_saving_) {
      save();
    } else {
      hosted_.session.wipe();
      hosted_.session.close();
      return true;
    }
    return false;
  }

  [[nodiscard]] const Step& last() const { return last_; }

 private:
  void start_saving(const Step& last) {
    last_ = last;
    pinning_.reset();
    if (last_.refused_blocks > 0) warn(join("cached blocks refused: ", last_.refused_blocks));
    note(join("pinned ", last_.prompt_tokens, " tokens, of which ", last_.reused_tokens,
              " were in the prefix file"));
    is_saving_ = may_save_ && file_ && succeeds(hosted_.pool.start_save(file_->get()));
  }

  void save() {
    thimble_save_state state = THIMBLE_SAVE_RUNNING;
    const bool is_sound = succeeds(hosted_.pool.save_step(state));
    is_saving_ = is_sound && state == THIMBLE_SAVE_RUNNING;
    if (!is_sound || is_saving_ || !file_) return;
    check(leave_pins_to_file(hosted_.pool, *file_), path_);
  }

  // A full or read-only disk should cost a slow start, and not the service.
  [[nodiscard]] bool succeeds(const Status& status) const {
    if (!status.ok()) warn(join(path_, ": ", explain(status), "; the document is not saved"));
    return status.ok();
  }

  std::string path_;
  HostedSession& hosted_;
  std::optional<FileStorage> file_;
  bool may_save_ = false;
  bool is_saving_ = false;
  std::optional<Pinning> pinning_;  // while it reads
  Step last_;
};

std::optional<std::string> read_api_key(const ServeFlags& flags) {
  std::optional<std::string> key = flags.api_key;
  // One that is set but empty is a key that went missing, and not a wish for an open server.
  if (const char* inherited = std::getenv("THIMBLE_API_KEY"); !key && inherited != nullptr) {
    key = inherited;
  }
  if (flags.api_key_file) {
    key = read_text(*flags.api_key_file, LineEnds::kUnix);
    key->erase(key->find_last_not_of(" \n") + 1);
  }
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (key && (key->empty() || !std::ranges::all_of(*key, is_visible))) {
    throw UsageError(
        "the API key, from --api-key, --api-key-file or THIMBLE_API_KEY, must be visible ASCII "
        "characters, and at least one");
  }
  return key;
}

std::string model_name(const Flags& flags) {
  if (!flags.serve.name.empty()) return flags.serve.name;
  if (flags.runtime.model.empty()) return "documents";
  if (!std::filesystem::exists(flags.runtime.model)) return flags.runtime.model;
  Path path = std::filesystem::absolute(flags.runtime.model).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  return (std::filesystem::is_directory(path) ? path.filename() : path.stem()).string();
}

RuntimeFlags for_serving(RuntimeFlags flags, bool has_document) {
  flags.pins = has_document;
  if (flags.sessions == 0) flags.sessions = kDefaultSessions;
  return flags;
}

Offer offer_of(const HostedModel& model, const GenerateFlags& flags,
               std::optional<std::string> document) {
  return {.model = &model.api(),
          .chat = model.inside().chat.rules(),
          .takes_tools = std::string_view(model.info().tool_format) != "none",
          .document = std::move(document),
          .defaults = sampling_of(flags, model),
          .has_seed = flags.seed.has_value(),
          .drops_old_turns = flags.drop_old_turns};
}

class ServedModel : public Deployment {
 public:
  // `on_ready` is told how the document was read.
  ServedModel(const Flags& flags, std::optional<std::string> document,
              std::function<void(const Step&)> on_ready)
      : setup_(for_serving(flags.runtime, document.has_value())),
        hosted_(setup_.session(setup_.options())),
        offer_(offer_of(model(), flags.generate, std::move(document))),
        preparation_(flags.generate, offer_.document, hosted_),
        on_ready_(std::move(on_ready)) {}

  [[nodiscard]] const HostedModel& model() const final { return setup_.model(); }
  [[nodiscard]] const HostedSession& hosted() const final { return hosted_; }
  [[nodiscard]] const Offer& offer() const final { return offer_; }

  bool prepare() final {
    const bool is_done = preparation_.step();
    if (is_done) on_ready_(preparation_.last());
    return is_done;
  }

 private:
  Setup setup_;
  HostedSession hosted_;
  Offer offer_;
  Preparation preparation_;
  std::function<void(const Step&)> on_ready_;
};

void announce(const Flags& flags, const std::string& url, const Step& document) {
  if (flags.json) {
    print_json({{"url", url},
                {"pinned_tokens", document.prompt_tokens},
                {"reused_tokens", document.reused_tokens}});
  } else {
    std::cout << "ready at " << url << '\n' << std::flush;
  }
}

KeeperOptions keep_language_model(const Flags& flags, std::optional<std::string> document,
                                  const std::string& url) {
  KeeperOptions keeper;
  keeper.queue_places = flags.serve.queue;
  // A pipe can be read only once.
  const std::string document_file = flags.prompt.system_file.value_or("");
  if (std::filesystem::is_regular_file(document_file)) keeper.document_file = document_file;
  const std::string& name = flags.runtime.model;
  keeper.source_stamp = [&name, is_source = !source_stamp(name).empty()] {
    return is_source ? source_stamp(name) : "";
  };
  const auto on_ready = [&flags, url, has_announced = std::make_shared<bool>()](const Step& last) {
    if (std::exchange(*has_announced, true)) {
      note("ready again");
    } else {
      announce(flags, url, last);
    }
  };
  keeper.load = [&flags, document = std::move(document), document_file, url, on_ready]() mutable {
    if (std::filesystem::is_regular_file(document_file)) document = read_document(document_file);
    auto served = std::make_unique<ServedModel>(flags, document, on_ready);
    const Plan& plan = served->hosted().plan;
    note(join("listening on ", url, " with ", plan.sessions, " sessions of ", plan.context,
              " tokens in ", byte_size(plan.arena_bytes)));
    return served;
  };
  return keeper;
}

// `options` are for searching, which goes on while other threads index new documents.
std::unique_ptr<Reloader<ServedDocuments>> keep_documents(const Flags& flags,
                                                          const Options& options) {
  const auto load = [&flags, options](const std::stop_token& stop) {
    const uint32_t all = thread_count(flags.runtime);
    const Threads indexers(stop.stop_possible() ? std::max(all / 2, 1U) : all);
    Options indexing = indexers.options();
    indexing.backend = options.backend;
    return std::make_unique<ServedDocuments>(Answerer(
        open_documents(flags.documents, indexing, stop), options, flags.documents.answers));
  };
  const std::string index_file = names_an_index(flags.documents) ? flags.documents.paths[0] : "";
  return std::make_unique<Reloader<ServedDocuments>>("the documents", load, index_file);
}

std::unique_ptr<Reloader<ServedEncoder>> keep_encoder(const std::string& name,
                                                      const Options& options) {
  const auto load = [&name, options](const std::stop_token&) {
    return std::make_unique<ServedEncoder>(open_encoder(name), options);
  };
  return std::make_unique<Reloader<ServedEncoder>>("the model", load, name);
}

std::atomic<bool> has_hung_up = false;

void serve(const Flags& flags) {
  const bool answers = !flags.documents.paths.empty();
  const ServeFlags& f = flags.serve;
  if (flags.generate.max_tokens == 0) throw UsageError("--max-tokens must be at least 1, or -1");
  // A log that is no longer read must not end the service.
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  std::ignore = std::signal(SIGHUP, [](int) { has_hung_up = true; });
  // Nor may a crash put a visitor's words on the disk.
  const rlimit no_core_dump{};
  setrlimit(RLIMIT_CORE, &no_core_dump);
  std::optional<Threads> encoder_threads;  // they outlive the service
  ServiceOptions options;
  options.access = {read_api_key(f), f.allowed_hosts, f.allowed_origins};
  PageSettings page(f.page);
  std::optional<std::string> document = read_system_prompt(flags.prompt);
  if (document && is_blank(*document)) fail("the system prompt is empty");
  HttpServer server(f.host, f.port,
                    {parse_byte_size(f.max_body), f.connections, f.idle_seconds, f.drain_seconds});
  if (!server.is_loopback()) {
    warn(join("other machines can reach this server, with no encryption",
              options.access.api_key ? "" : " and no API key"));
  }

  options.model_name = model_name(flags);
  options.queue_places = f.queue;
  options.on_idle = release_free_memory;
  options.wants_reload = [] { return has_hung_up.exchange(false); };
  const auto for_encoders = [&] {
    return encoder_options(flags.runtime, encoder_threads.emplace(thread_count(flags.runtime)));
  };
  if (!answers && flags.runtime.fit.empty() && is_encoder(flags.runtime.model)) {
    options.encoder = keep_encoder(flags.runtime.model, for_encoders());
  } else if (!flags.runtime.model.empty()) {
    options.keeper = keep_language_model(flags, std::move(document), server.url());
  }
  if (answers) {
    options.documents = keep_documents(flags, for_encoders());
    options.writes_replies = flags.documents.writes();
    page.prefer_language(options.documents->get().answerer.index().language());
  }
  options.page_settings = page.fields();
  options.page_settings["has_documents"] = answers;
  // A language model is announced once it has read its system prompt.
  if (!options.keeper) announce(flags, server.url(), {});
  Service service(std::move(options));
  server.run(service);
}

}  // namespace

void serve_command(const Flags& flags) {
  serve(has_documents(flags) ? for_documents(flags) : flags);
}

}  // namespace thimble::tools
