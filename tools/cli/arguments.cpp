#include "tools/cli/arguments.hpp"

#include <CLI/CLI.hpp>
#include <iostream>

#include "runtime/base/utf8.hpp"
#include "tools/cli/flags.hpp"
#include "tools/import/chat_template.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using Command = void (*)(const Flags&);

const CLI::Range& positive() {
  static const CLI::Range range(1U, 1U << 30U, "");
  return range;
}

// An empty value often comes from a shell variable that is not set. It must not pass for a flag
// that was left out.
const CLI::Validator& not_empty() {
  static const CLI::Validator validator(
      [](const std::string& value) { return value.empty() ? "it is empty" : ""; }, "");
  return validator;
}

class CommandLine {
 public:
  CommandLine()
      : app_("Runs small language models from a fixed arena, with a compressed KV cache.",
             "thimble") {
    app_.set_version_flag("--version", "thimble " THIMBLE_VERSION);
    app_.require_subcommand(0, 1);
    add_generation();
    add_server();
    add_searches();
    add_models();
    add_measurements();
    add_prefixes();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
    if (chosen_ == nullptr) {
      std::cerr << app_.help();
      return 2;
    }
    chosen_(flags_);
    if (!std::cout.flush()) fail("the output could not be written");
    return 0;
  }

 private:
  CLI::App& add_common(CLI::App& to) {
    RuntimeFlags& f = flags_.runtime;
    CLI::App& common = *to.add_option_group("Common");
    common.add_option("-t,--threads", f.threads, "Default: the fast processors, up to 8")
        ->check(CLI::Range(1, 256));
    common.add_option("--backend", f.backend, "Default: auto")
        ->check(
            CLI::IsMember({"auto", "scalar", "ssse3", "avx2", "avx2-plain", "avx2-vex", "avx2-vnni",
                           "avx512", "avx512-plain", "avx512-vbmi", "avx512-zen4", "avx512-zen5",
                           "neon", "neon-plain", "neon-sdot", "neon-i8mm", "metal", "xdna"}));
    common.add_flag("--json", flags_.json, "Print the result as JSON");
    return common;
  }

  // One that runs no language model, and so has no flags for its memory.
  CLI::App& encoder_command(const char* name, const char* description, Command action) {
    CLI::App& added = *app_.add_subcommand(name, description);
    added.callback([this, action] { chosen_ = action; });
    add_common(added);
    return added;
  }

  CLI::App& command(CLI::App& parent, const char* name, const char* description, Command action) {
    CLI::App& added = *parent.add_subcommand(name, description);
    RuntimeFlags& f = flags_.runtime;
    CLI::App& common = add_common(added);
    CLI::App& memory = *added.add_option_group("Memory");
    memory.add_option("-c,--ctx", f.context, "Context length in tokens")->check(positive());
    memory.add_option("--batch", f.batch, "Tokens evaluated in one step; default 32")
        ->check(positive());
    memory
        .add_option("--fit", f.fit,
                    "The size of the model's file and the arena together, such as 72M")
        ->check(not_empty());
    // A packed model serves any arena and any KV setting.
    if (action != pack_command) {
      add_arena(memory);
      common.add_option("--array-images", f.array_images,
                        "The folder of XDNA's array images; default the installed one");
    }
    added.callback([this, action, &memory] {
      chosen_ = action;
      const bool has_model = !flags_.runtime.model.empty() || flags_.paths.size() == 2;
      for (const CLI::Option* option : memory.get_options()) {
        if (!has_model && option->count() > 0)
          throw CLI::RequiresError(option->get_name(), "MODEL");
      }
    });
    return added;
  }

  void add_arena(CLI::App& to) {
    RuntimeFlags& f = flags_.runtime;
    to.add_option("--memory", f.memory,
                  "The arena's size, such as 64M; it sheds drafts and checkpoints, and without -c "
                  "picks the context")
        ->check(not_empty())
        ->excludes("--fit");
    to.add_option("--max-input", f.max_input_bytes, "The longest text in bytes; default 8 * ctx")
        ->check(positive());
    to.add_option("--cache-tokens", f.cache_tokens,
                  "KV positions in the arena; default sessions * ctx")
        ->check(positive());
    to.add_option("--checkpoints", f.checkpoints,
                  "Cached copies of a window's or recurrent state; default 3")
        ->check(CLI::Range(0, 4096));
    to.add_option("--draft", f.draft,
                  "The most tokens that one pass guesses and checks; 0 is off. Default: up to 7")
        ->check(CLI::Range(0U, THIMBLE_MAX_DRAFT));
    to.add_option("--kv-quant", f.kv, "auto (default), tq4, k5v3, f16, or mean bits such as 3.5");
    to.add_option("--kv-layer", f.kv_layers, "Override layers: last=tq8, 0=f16, 3-5=k6v4")
        ->allow_extra_args(false);
    to.add_flag("--lock", f.lock, "Touch and lock the whole arena at start");
  }

  CLI::App& model_command(CLI::App& parent, const char* name, const char* description,
                          Command action) {
    CLI::App& added = command(parent, name, description, action);
    added
        .add_option("MODEL", flags_.runtime.model,
                    "A .thimble file, or a Hugging Face folder or repository")
        ->required();
    return added;
  }

  void add_text(CLI::App& to) {
    to.add_option("-p,--prompt", flags_.prompt.text,
                  "The text; with -f, it follows the file after a blank line");
    to.add_option("-f,--file", flags_.prompt.file, "A file with the text; - is standard input");
  }

  void add_system(CLI::App& to) {
    auto* system = to.add_option("--system", flags_.prompt.system, "The system prompt");
    to.add_option("--system-file", flags_.prompt.system_file, "A file with the system prompt")
        ->excludes(system);
  }

  void add_prompt(CLI::App& to) {
    PromptFlags& f = flags_.prompt;
    add_text(to);
    add_system(to);
    auto* raw = to.add_flag("--raw", f.raw, "Skip the chat format")
                    ->excludes("--system")
                    ->excludes("--system-file");
    to.add_flag("--control-tokens", f.control_tokens, "Read <|im_start|> and the like as tokens")
        ->needs(raw);
  }

  void add_sampling(CLI::App& to) {
    GenerateFlags& f = flags_.generate;
    const CLI::Range fraction(0.0, 1.0);
    to.add_option("-n,--max-tokens", f.max_tokens,
                  "The most tokens to generate; default -1, no limit")
        ->check(CLI::Range(-1, 1 << 30, ""));
    to.add_option("--temp", f.temperature,
                  "0 is greedy. This and the next four default to the model's")
        ->check(CLI::Range(0.0, 1e4));
    to.add_option("--top-k", f.top_k, "0 is off")->check(CLI::Range(0, 1 << 30, ""));
    to.add_option("--top-p", f.top_p, "1 is off")->check(fraction);
    to.add_option("--min-p", f.min_p, "0 is off")->check(fraction);
    to.add_option("--repeat-penalty", f.repetition_penalty, "1 is off")
        ->check(CLI::Range(0.0, 1e4));
    to.add_option("--repeat-window", f.repetition_window,
                  "Tokens that the penalty sees; default all");
    to.add_option_function<std::string>(
          "--seed",
          [&f](const std::string& text) {
            if (text == "-1") return;
            if (!CLI::detail::lexical_cast(text, f.seed.emplace())) {
              throw CLI::ConversionError(text, "--seed");
            }
          },
          "Default: -1, a random one")
        ->type_name("INT");
    auto* thinking = to.add_flag_callback(
        "--thinking", [&f] { f.thinking = THIMBLE_THINKING_ON; },
        "Have a reasoning model think first; by default its template decides");
    to.add_flag_callback(
          "--no-thinking", [&f] { f.thinking = THIMBLE_THINKING_OFF; },
          "Have a reasoning model answer at once")
        ->excludes(thinking);
    auto* cache =
        to.add_option("--prefix-cache", f.prefix_cache, "Reuse this prefix file, and save to it")
            ->check(not_empty());
    to.add_flag("--prefix-read-only", f.prefix_read_only, "Do not save to it")->needs(cache);
  }

  void add_constraint(CLI::App& to) {
    GrammarFlags& f = flags_.grammar;
    auto* schema = to.add_option(
        "--json-schema", f.json_schema,
        "The reply is JSON of this schema, given as text or as a file; {} is any JSON");
    to.add_option("--choice", f.choices, "The reply is exactly one of these; repeat it")
        ->allow_extra_args(false)
        ->excludes(schema);
  }

  void add_encoders(CLI::App& to) {
    DocumentFlags& f = flags_.documents;
    to.add_option("--embedder", f.embedder,
                  "The embedding model; default by the documents' language")
        ->check(not_empty());
    to.add_option("--reranker", f.reranker, "The reranking model; default likewise")
        ->check(not_empty());
    to.add_flag("--multilingual", f.multilingual,
                "Take the multilingual defaults, also for English");
  }

  void add_declining(CLI::App& to) {
    AnswerSettings& f = flags_.documents.answers;
    to.add_option("--strictness", f.strictness,
                  "Above 0 it declines more questions, and below 0 fewer")
        ->check(CLI::Range(-100.0, 100.0, ""));
    to.add_option("--no-answer", f.no_answer, "The reply when no passage matches")
        ->check(not_empty())
        ->check([](const std::string& text) {
          return core::valid_utf8_size(text) == text.size() ? "" : "it is not valid UTF-8";
        });
  }

  // With documents, a MODEL is needed only to write the replies.
  CLI::Option* add_documents(CLI::App& to) {
    DocumentFlags& f = flags_.documents;
    to.get_option("MODEL")->required(false)->check(not_empty());
    CLI::App& group = *to.add_option_group("Documents");
    CLI::Option* paths = group
                             .add_option("--documents", f.paths,
                                         "Answer from this index, file or folder; may be repeated")
                             ->allow_extra_args(false)
                             ->check(not_empty());
    group
        .add_option("--reply", f.reply,
                    "quote (default): the documents' own words. write: MODEL's, which can be wrong")
        ->check(CLI::IsMember({"quote", "write"}));
    add_encoders(group);
    add_declining(group);
    for (CLI::Option* option : group.get_options()) {
      if (option != paths && option != group.get_help_ptr()) option->needs(paths);
    }
    return paths;
  }

  void add_also(CLI::App& to) {
    to.add_option("--also", flags_.runtime.also,
                  "More KV settings to measure in the same run: f16,'tq4 last=tq8'")
        ->delimiter(',')
        ->allow_extra_args(false);
  }

  void add_generation() {
    CLI::App& run = model_command(app_, "run", "Answer one prompt", run_command);
    CLI::App& chat =
        model_command(app_, "chat", "Hold a conversation, a line a turn", chat_command);
    for (CLI::App* each : {&run, &chat}) {
      add_prompt(*each);
      add_sampling(*each);
      add_constraint(*each);
      each->get_option("--thinking")->excludes("--json-schema")->excludes("--choice");
      GenerateFlags& f = flags_.generate;
      each->add_option("--stop", f.stop, "End a free answer at this text; may be repeated")
          ->allow_extra_args(false);
      each->add_flag("--ignore-end", f.ignore_end, "Go on past the model's end token")
          ->excludes("--json-schema")
          ->excludes("--choice");
      each->add_option("--logits", f.logits_file,
                       "Write each evaluated token's logits to a .npy file")
          ->check(not_empty());
      CLI::Option* documents = add_documents(*each);
      for (const char* name : {"--raw", "--json-schema", "--choice"}) {
        documents->excludes(each->get_option(name));
      }
    }
    chat.add_flag("--drop-old-turns", flags_.generate.drop_old_turns,
                  "When the context is full, drop the oldest turns and keep the system prompt")
        ->excludes("--raw");
    add_text(
        model_command(app_, "tokenize", "Print the token ids of plain text", tokenize_command));

    CLI::App& grammar =
        *app_.add_subcommand("grammar", "Compile a constraint to a C header, for firmware");
    grammar.callback([this] { chosen_ = grammar_command; });
    add_constraint(grammar);
    grammar.add_option("-o,--output", flags_.output, "The header to write")
        ->required()
        ->check(not_empty());
    grammar.add_option("--name", flags_.grammar.name, "The array's name; default grammar");
    grammar.add_flag("--json", flags_.json, "Print the result as JSON");
  }

  void add_server() {
    ServeFlags& f = flags_.serve;
    CLI::App& serve =
        model_command(app_, "serve", "Serve OpenAI's API and the kiosk page", serve_command);
    add_system(serve);
    add_sampling(serve);
    add_documents(serve);
    const auto add = [&serve](const char* name, auto& value, const char* help) {
      return serve.add_option(name, value, help)->allow_extra_args(false);
    };
    const CLI::Range seconds(0.1, 86400.0, "");
    add("--host", f.host, "The address to listen on; default 127.0.0.1");
    add("--port", f.port, "Default: 8080; 0 takes a free one");
    add("--api-key", f.api_key, "Require this key; default THIMBLE_API_KEY, if that is set");
    add("--api-key-file", f.api_key_file, "A file with the key")->excludes("--api-key");
    add("--allow-host", f.allowed_hosts, "Answer to this host name too; may be repeated");
    add("--allow-origin", f.allowed_origins, "Let pages of this origin call; may be repeated");
    add("--name", f.name, "The model's name in the API; default its file's");
    add("--sessions", flags_.runtime.sessions, "Requests that run at once; default 2")
        ->check(positive());
    add("--queue", f.queue, "Requests that may wait; default 16")->check(CLI::Range(0, 4096, ""));
    add("--max-connections", f.connections, "Default: 64")->check(CLI::Range(1, 4096, ""));
    add("--max-body", f.max_body, "Default: 1M");
    add("--idle-timeout", f.idle_seconds, "Seconds that a client may stall; default 30")
        ->check(seconds);
    add("--drain-timeout", f.drain_seconds, "Seconds to finish in, after SIGTERM; default 30")
        ->check(seconds);
    add_page(*serve.add_option_group("Page"), seconds);
  }

  void add_page(CLI::App& to, const CLI::Range& seconds) {
    PageFlags& f = flags_.serve.page;
    const auto add = [&to](const char* name, auto& value, const char* help) {
      return to.add_option(name, value, help)->allow_extra_args(false);
    };
    add("--title", f.title, "The page's heading");
    add("--suggest", f.suggestions, "A question for the page to offer; may be repeated");
    add("--reset-after", f.reset_seconds,
        "Idle seconds until the page forgets a visitor; default 90")
        ->check(seconds);
    add("--language", f.language,
        "The page's language: en, de, fr, es, it, nl, or any with --words")
        ->check(not_empty());
    add("--words", f.words_file, "A JSON object that replaces any of the page's words")
        ->check(not_empty());
    add("--keys", f.key_rows, "A row of the on-screen keyboard; repeat it for each row");
    add("--text-size", f.text_percent,
        "The size that each visit starts with, in percent; default 100")
        ->check(CLI::Range(75, 200, ""));
    add("--logo", f.logo_file, "A PNG, JPEG, SVG or WebP image, shown beside the heading")
        ->check(not_empty());
    add("--colour,--color", f.colour, "The page's colour, as '#rgb' or '#rrggbb'");
  }

  void add_searches() {
    DocumentFlags& f = flags_.documents;
    CLI::App& index = encoder_command("index", "Index documents, to answer from", index_command);
    index.add_option("PATH", f.paths, "Files or folders of text, Markdown, HTML and CSV")
        ->required()
        ->check(not_empty());
    index.add_option("-o,--output", flags_.output, "The index to write")
        ->required()
        ->check(not_empty());
    add_encoders(index);

    CLI::App& search =
        encoder_command("search", "Find the passages that answer a question", search_command);
    search.add_option("PATH", f.paths, "An index, or files or folders")
        ->required()
        ->check(not_empty());
    add_text(search);
    add_encoders(search);
    add_declining(search);

    CLI::App& embed = encoder_command("embed", "Print a text's embedding", embed_command);
    embed.add_option("MODEL", flags_.runtime.model, "An embedding model, packed or not")
        ->required();
    add_text(embed);
  }

  void add_models() {
    PackFlags& f = flags_.pack;
    CLI::App& pack = model_command(app_, "pack", "Convert and calibrate a model", pack_command);
    pack.add_option("-o,--output", flags_.output, "The .thimble file to write")
        ->required()
        ->check(not_empty());
    pack.add_option("--weights", f.weights,
                    "q3 to q8, mean bits such as 4.4, quick or f16. Default: the fewest bits that "
                    "measure safe, or a GGUF file's own types")
        ->check(not_empty());
    auto* vocabulary = pack.add_option("--vocabulary", f.vocabulary, "Keep only this many tokens")
                           ->check(positive());
    pack.add_option("--keep-text", f.keep_texts, "A file whose tokens are kept first")
        ->allow_extra_args(false)
        ->check(not_empty())
        ->needs(vocabulary);
    pack.add_option("--calibrate", f.calibrate, "Calibrate on this text, not the built-in one")
        ->check(not_empty());
    pack.add_option("--chat-format", f.chat_format, "Default: auto, from the model's template")
        ->check(CLI::IsMember(chat_choices()));
    pack.add_option("--conditioning", f.conditioning,
                    "Stop after this remedy, to measure its worth; default all")
        ->check(CLI::IsMember({"none", "centre", "first-token", "all"}));

    CLI::App& plan = model_command(app_, "plan", "Show where every byte goes", plan_command);
    plan.add_option("--header", flags_.header_file, "Write the plan as a C header")
        ->check(not_empty());
    plan.add_option("--sessions", flags_.runtime.sessions, "Sessions in the arena; default 1")
        ->check(positive());
    CLI::App& doctor =
        command(app_, "doctor", "Report on this machine and, if given, a model", doctor_command);
    doctor.add_option("MODEL", flags_.runtime.model, "A model to verify and report on")
        ->check(not_empty());
    doctor.add_flag("--self-test", flags_.self_test,
                    "Compare each backend that is here, or that of --backend, with scalar");
  }

  void add_measurements() {
    BenchFlags& b = flags_.bench;
    const CLI::Range tokens(0, 1 << 20, "");
    CLI::App& bench = model_command(app_, "bench", "Measure speed", bench_command);
    bench.add_option("-p", b.prompt_tokens, "Prompt tokens to time; default 512")->check(tokens);
    bench.add_option("-n", b.generated_tokens, "Generated tokens to time; default 128")
        ->check(tokens);
    bench.add_option("-d,--depth", b.depth, "Tokens in the context before each test; default 0")
        ->check(tokens);
    bench
        .add_option("--sessions", flags_.runtime.sessions,
                    "Sessions that share each pass; default 1")
        ->check(positive());
    bench.add_option("-r,--repeats", b.repeats, "Default: 5")->check(positive());

    EvalFlags& e = flags_.eval;
    CLI::App& eval =
        *app_.add_subcommand("eval", "Measure answers, or what a KV setting or the weights cost")
             ->require_subcommand(1);
    CLI::App& kl = model_command(eval, "kl", "KL divergence and perplexity against an f16 cache",
                                 eval_kl_command);
    kl.add_option("-f,--file", flags_.prompt.file, "The text")->required();
    kl.add_option("--reference", e.reference, "Compare with this model's weights, such as f16 ones")
        ->check(not_empty());
    kl.add_option("--chunks", e.chunks, "Chunks of ctx tokens (default 2,048); default 8")
        ->check(positive());
    CLI::App& needle = model_command(eval, "needle", "Recall of exact codes, beside an f16 cache",
                                     eval_needle_command);
    needle
        .add_option("--depths", e.depths,
                    "Where the needles lie, such as 10,50,90 (percent); default 20, evenly")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::Range(0.0, 100.0));
    needle
        .add_option("--lengths", e.lengths, "Record lengths in tokens; default 7680, or what fits")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::Range(1, 1 << 20, ""));
    needle.add_option("--trials", e.trials, "Records of each length; default 1")->check(positive());
    for (CLI::App* each : {&bench, &kl, &needle}) add_also(*each);

    CLI::App& answers = model_command(eval, "answers", "Score the answers to your own questions",
                                      eval_answers_command);
    answers.add_option("-f,--file", flags_.prompt.file, "The questions, as CSV or JSON Lines")
        ->required();
    add_system(answers);
    add_sampling(answers);
    add_documents(answers)->required();
  }

  void add_prefixes() {
    CLI::App& prefix =
        *app_.add_subcommand("prefix", "Build and check prefix files")->require_subcommand(1);
    CLI::App& build = model_command(
        prefix, "build", "Evaluate a prompt's start and save it, pinned", prefix_build_command);
    add_prompt(build);
    build.add_option("-o,--output", flags_.output, "The prefix file to write")
        ->required()
        ->check(not_empty());
    for (CLI::App* each :
         {&command(prefix, "inspect", "Show what a prefix file holds", prefix_inspect_command),
          &command(prefix, "verify", "Check every block, and that it fits MODEL",
                   prefix_verify_command)}) {
      each->add_option("PATHS", flags_.paths, "[MODEL] FILE")->required()->expected(1, 2);
    }
  }

  CLI::App app_;
  Flags flags_;
  Command chosen_ = nullptr;
};

}  // namespace

int run_command(int argc, char** argv) { return CommandLine().run(argc, argv); }

}  // namespace thimble::tools
