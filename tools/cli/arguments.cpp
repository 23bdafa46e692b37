#include "tools/cli/arguments.hpp"

#include <iostream>

#include "tools/cli/flag_groups.hpp"
#include "tools/cli/manuals.hpp"
#include "tools/cli/read_command_tree.hpp"
#include "tools/cli/respell.hpp"
#include "tools/import/chat_template.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using Command = void (*)(const Flags&);

class CommandLine {
 public:
  CommandLine()
      : app_("Runs small language models from a fixed arena, with a compressed KV cache.",
             "thimble") {
    app_.set_help_flag("-h,--help", "Print this help");
    app_.require_subcommand(0, 1);
    add_generation();
    add_server();
    add_cache();
    add_models();
    add_searches();
    add_text_tools();
    add_measurements();
    add_prefixes();
    add_help();
  }

  [[nodiscard]] const CLI::App& app() const { return app_; }

  void run(const Respelled& line) {
    try {
      // CLI11 takes the words from the back.
      app_.parse(std::vector(line.words.rbegin(), line.words.rend()));
    } catch (const CLI::ParseError& error) {
      throw UsageError(error.what() + see_help(*line.command));
    }
    chosen_(flags_);
    if (!std::cout.flush()) fail("the output could not be written");
  }

 private:
  // One that runs no model at all.
  CLI::App& plain_command(const char* name, const char* description, Command action) {
    CLI::App& added = *app_.add_subcommand(name, description);
    added.callback([this, action] { chosen_ = action; });
    add_json(added, flags_);
    return added;
  }

  // One that runs no language model, and so has no flags for its memory.
  CLI::App& encoder_command(const char* name, const char* description, Command action) {
    CLI::App& added = *app_.add_subcommand(name, description);
    added.callback([this, action] { chosen_ = action; });
    add_common(added, flags_);
    return added;
  }

  CLI::App& command(CLI::App& parent, const char* name, const char* description, Command action) {
    CLI::App& added = *parent.add_subcommand(name, description);
    RuntimeFlags& f = flags_.runtime;
    CLI::App& common = add_common(added, flags_);
    CLI::App& memory = *added.add_option_group("Memory");
    memory.add_option("-c,--ctx", f.context, "Context length in tokens")->check(positive());
    memory.add_option("--batch", f.batch, "Tokens evaluated in one step; default 32")
        ->check(positive());
    memory
        .add_option("--fit", f.fit,
                    "The size of the model's file and the arena together, such as 72M")
        ->type_name("SIZE")
        ->check(not_empty());
    // A packed model serves any arena and any KV setting.
    if (action != pack_command) {
      add_arena(memory, flags_);
      memory
          .add_option("--step-work", f.step_work,
                      "The most work in one step, in multiply-adds; default a whole batch")
          ->check(positive());
      common
          .add_option("--array-images", f.array_images,
                      "The folder of XDNA's array images; default the installed one")
          ->type_name("PATH");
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

  CLI::App& model_command(CLI::App& parent, const char* name, const char* description,
                          Command action) {
    CLI::App& added = command(parent, name, description, action);
    added
        .add_option("MODEL", flags_.runtime.model,
                    "A .thimble or GGUF file, a llama2.c checkpoint, a Hugging Face folder, or a "
                    "model on the hub: "
                    "owner/model, owner/model-GGUF:Q4_K_M or its URL")
        ->required();
    added
        .add_option("--tokenizer", flags_.runtime.tokenizer,
                    "The tokenizer of a llama2.c checkpoint")
        ->type_name("FILE")
        ->check(not_empty());
    return added;
  }

  void add_generation() {
    CLI::App& run =
        model_command(app_, "run", "Answer one prompt, or with none start a chat", run_command);
    CLI::App& chat = model_command(app_, "chat", "Hold a conversation", chat_command);
    for (CLI::App* each : {&run, &chat}) {
      add_prompt(*each, flags_);
      add_sampling(*each, flags_);
      add_constraint(*each, flags_);
      add_logprobs(*each, flags_);
      each->get_option("--thinking")->excludes("--json-schema")->excludes("--choice");
      GenerateFlags& f = flags_.generate;
      each->add_option("--stop", f.stop, "End a free answer at this text; may be repeated")
          ->allow_extra_args(false);
      each->add_flag("--ignore-end", f.ignore_end, "Go on past the model's end token")
          ->excludes("--json-schema")
          ->excludes("--choice");
      each->add_option("--logits", f.logits_file,
                       "Write each evaluated token's logits to a .npy file")
          ->type_name("FILE")
          ->check(not_empty());
      CLI::Option* documents = add_documents(*each, flags_);
      for (const char* name : {"--raw", "--json-schema", "--choice"}) {
        documents->excludes(each->get_option(name));
      }
    }
    run.get_option("PROMPT")->description("The text. It follows whatever is piped in");
    chat.get_option("PROMPT")->description("The first message");
    chat.add_flag("--drop-old-turns", flags_.generate.drop_old_turns,
                  "When the context is full, drop the oldest turns and keep the system prompt")
        ->excludes("--raw");
  }

  void add_text_tools() {
    add_text_after_model(
        model_command(app_, "tokenize", "Print the token ids of plain text", tokenize_command),
        flags_);

    CLI::App& grammar = plain_command("grammar", "Compile a constraint to a C header, for firmware",
                                      grammar_command);
    add_constraint(grammar, flags_);
    auto* arguments =
        grammar
            .add_flag("--arguments", flags_.grammar.is_for_arguments,
                      "The schema is a tool's parameters: an object, with its keys in any order")
            ->needs("--json-schema");
    grammar
        .add_flag("--lenient", flags_.grammar.is_lenient,
                  "Pass over what cannot be enforced in them")
        ->needs(arguments);
    add_output(grammar, flags_, "The header to write");
    grammar.add_option("--name", flags_.grammar.name, "The array's name; default grammar");
  }

  void add_cache() {
    CacheFlags& f = flags_.cache;
    CLI::App& list = plain_command("list", "List the cached models", list_command);
    list.add_flag("-q,--quiet", f.names_only, "Print only their names");
    CLI::App& pull = plain_command("pull", "Download and pack a model, or update it", pull_command);
    pull.add_option("MODEL", f.models, "owner/model, owner/model-GGUF:Q4_K_M, or a URL on the hub")
        ->required()
        ->check(not_empty());
    add_threads(pull, flags_);
    CLI::App& rm = plain_command("rm", "Remove a model from the cache", rm_command);
    rm.add_option("MODEL", f.models, "As `thimble list` shows it. Your own files are never removed")
        ->required()
        ->check(not_empty());
    rm.add_flag("--shared", f.also_shared, "Also remove what other programs downloaded of it");
  }

  void add_help() {
    HelpFlags& f = flags_.help;
    CLI::App& help = plain_command("help", "List the commands, or the flags of one", help_command);
    help.add_option("COMMAND", f.topic, "Such as run, or eval kl");
    help.add_flag("--man", f.man_page, "Print the man page, in roff");
    plain_command("completion", "Print a shell's completion script", completion_command)
        .add_option("SHELL", f.shell, "The shell")
        ->required()
        ->check(CLI::IsMember({"bash", "zsh", "fish"}));
    plain_command("version", "Print the version", version_command);
  }

  void add_server() {
    ServeFlags& f = flags_.serve;
    CLI::App& serve =
        model_command(app_, "serve", "Serve OpenAI's API and the kiosk page", serve_command);
    add_system(serve, flags_);
    add_sampling(serve, flags_);
    add_documents(serve, flags_);
    const auto add = [&serve](const char* name, auto& value, const char* help) {
      return serve.add_option(name, value, help)->allow_extra_args(false);
    };
    const CLI::Range seconds(0.1, 86400.0, "");
    add("--host", f.host, "The address to listen on; default 127.0.0.1");
    add("--port", f.port, "Default: 8080; 0 takes a free one");
    add("--api-key", f.api_key, "Require this key; default THIMBLE_API_KEY, if that is set");
    add("--api-key-file", f.api_key_file, "A file with the key")
        ->type_name("FILE")
        ->excludes("--api-key");
    add("--allow-host", f.allowed_hosts, "Answer to this host name too; may be repeated");
    add("--allow-origin", f.allowed_origins, "Let pages of this origin call; may be repeated");
    add("--name", f.name, "The model's name in the API; default its file's");
    add("--sessions", flags_.runtime.sessions, "Requests that run at once; default 2")
        ->check(positive());
    serve.add_flag("--drop-old-turns", flags_.generate.drop_old_turns,
                   "When a chat outgrows the context, drop its oldest turns");
    add("--queue", f.queue, "Requests that may wait; default 16")->check(CLI::Range(0, 4096, ""));
    add("--max-connections", f.connections, "Default: 64")->check(CLI::Range(1, 4096, ""));
    add("--max-body", f.max_body, "Default: 1M")->type_name("SIZE");
    add("--idle-timeout", f.idle_seconds, "Seconds that a client may stall; default 30")
        ->check(seconds);
    add("--drain-timeout", f.drain_seconds, "Seconds to finish in, after SIGTERM; default 30")
        ->check(seconds);
    add_page(*serve.add_option_group("Page"), flags_, seconds);
  }

  void add_searches() {
    DocumentFlags& f = flags_.documents;
    CLI::App& index = encoder_command("index", "Index documents, to answer from", index_command);
    index.add_option("PATH", f.paths, "Files or folders of text, Markdown, HTML and CSV")
        ->required()
        ->check(not_empty());
    add_output(index, flags_, "The index to write");
    add_encoders(index, flags_);
    index
        .add_option("--fit", f.fit, "Round the model and the vectors to fit this size, such as 15M")
        ->type_name("SIZE")
        ->check(not_empty())
        ->needs("--no-rerank");

    CLI::App& search =
        encoder_command("search", "Find the passages that answer a question", search_command);
    search.add_option("PATH", f.paths, "An index, or files or folders")
        ->required()
        ->check(not_empty());
    add_text(search, flags_);
    add_encoders(search, flags_);
    add_declining(search, flags_);
    search
        .add_option("-c,--ctx", f.context, "The most tokens that an encoder reads; default its own")
        ->check(positive());
    search.add_option("--batch", f.batch, "Tokens that it evaluates at once; default 32")
        ->check(positive());

    CLI::App& embed = encoder_command("embed", "Print a text's embedding", embed_command);
    embed.add_option("MODEL", flags_.runtime.model, "An embedding model, packed or not")
        ->required();
    add_text_after_model(embed, flags_);
  }

  void add_models() {
    PackFlags& f = flags_.pack;
    CLI::App& pack = model_command(app_, "pack", "Convert and calibrate a model", pack_command);
    add_output(pack, flags_, "The .thimble file to write");
    pack.add_option("--weights", f.weights,
                    "q3 to q8, mean bits such as 4.4, quick or f16. Default: the fewest bits that "
                    "measure safe, or a GGUF file's own types")
        ->check(not_empty());
    auto* vocabulary = pack.add_option("--vocabulary", f.vocabulary, "Keep only this many tokens")
                           ->check(positive());
    pack.add_option("--keep-text", f.keep_texts, "A file whose tokens are kept first")
        ->type_name("FILE")
        ->allow_extra_args(false)
        ->check(not_empty())
        ->needs(vocabulary);
    pack.add_option("--calibrate", f.calibrate, "Calibrate on this text, not the built-in one")
        ->type_name("FILE")
        ->check(not_empty());
    pack.add_option("--chat-format", f.chat_format, "Default: auto, from the model's template")
        ->check(CLI::IsMember(chat_choices()));
    pack.add_option("--conditioning", f.conditioning,
                    "Stop after this remedy, to measure its worth; default all")
        ->check(CLI::IsMember({"none", "centre", "first-token", "all"}));

    CLI::App& plan = model_command(app_, "plan", "Show where every byte goes", plan_command);
    plan.add_option("--header", flags_.header_file, "Write the plan as a C header")
        ->type_name("FILE")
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
    bench.add_option("-p,--n-prompt", b.prompt_tokens, "Prompt tokens to time; default 512")
        ->check(tokens);
    bench.add_option("-n,--n-gen", b.generated_tokens, "Generated tokens to time; default 128")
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
    kl.add_option("-f,--file", flags_.prompt.file, "The text")->type_name("FILE")->required();
    kl.add_option("--reference", e.reference, "Compare with this model's weights, such as f16 ones")
        ->type_name("MODEL")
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
    for (CLI::App* each : {&bench, &kl, &needle}) add_also(*each, flags_);

    CLI::App& answers = model_command(eval, "answers", "Score the answers to your own questions",
                                      eval_answers_command);
    answers.add_option("-f,--file", flags_.prompt.file, "The questions, as CSV or JSON Lines")
        ->type_name("FILE")
        ->required();
    add_system(answers, flags_);
    add_sampling(answers, flags_);
    add_documents(answers, flags_)->required();
  }

  void add_prefixes() {
    CLI::App& prefix =
        *app_.add_subcommand("prefix", "Build and check prefix files")->require_subcommand(1);
    CLI::App& build = model_command(
        prefix, "build", "Evaluate a prompt's start and save it, pinned", prefix_build_command);
    add_prompt(build, flags_);
    add_thinking(build, flags_.generate);
    add_output(build, flags_, "The prefix file to write");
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

const CommandNode& command_tree() {
  static const CommandNode tree = read_command_tree(CommandLine().app(), "");
  return tree;
}

int run_command(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << help_text(command_tree());
    return 2;
  }
  CommandLine().run(respell(std::vector<std::string>(argv + 1, argv + argc)));
  return 0;
}

}  // namespace thimble::tools
