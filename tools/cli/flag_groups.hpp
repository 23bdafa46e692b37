// The flags that several commands share. A flag's type name says what its value is, to the reader
// of `help` and to the shells' completions. It is all in a header so that CLI11 is compiled only
// once.
#pragma once

#include <CLI/CLI.hpp>

#include "runtime/base/utf8.hpp"
#include "tools/cli/flags.hpp"

namespace thimble::tools {

inline const CLI::Range& positive() {
  static const CLI::Range range(1U, 1U << 30U, "");
  return range;
}

// An empty value often comes from a shell variable that is not set. It must not pass for a flag
// that was left out.
inline const CLI::Validator& not_empty() {
  static const CLI::Validator validator(
      [](const std::string& value) { return value.empty() ? "it is empty" : ""; }, "");
  return validator;
}

inline void add_json(CLI::App& to, Flags& flags) {
  to.add_flag("--json", flags.json, "Print the result as JSON");
}

inline void add_threads(CLI::App& to, Flags& flags) {
  to.add_option("-t,--threads", flags.runtime.threads, "Default: the fast processors, up to 8")
      ->check(CLI::Range(1, 256));
}

inline void add_output(CLI::App& to, Flags& flags, const char* help) {
  to.add_option("-o,--output", flags.output, help)
      ->type_name("FILE")
      ->required()
      ->check(not_empty());
}

inline CLI::App& add_common(CLI::App& to, Flags& flags) {
  RuntimeFlags& f = flags.runtime;
  CLI::App& common = *to.add_option_group("Common");
  add_threads(common, flags);
  common.add_option("--backend", f.backend, "The kernels or the device; default auto")
      ->check(CLI::IsMember({"auto", "scalar", "portable", "ssse3", "avx2", "avx2-plain",
                             "avx2-vex", "avx2-vnni", "avx512", "avx512-plain", "avx512-vbmi",
                             "avx512-zen4", "avx512-zen5", "neon", "neon-plain", "neon-sdot",
                             "neon-i8mm", "metal", "xdna"}));
  add_json(common, flags);
  return common;
}

inline void add_arena(CLI::App& to, Flags& flags) {
  RuntimeFlags& f = flags.runtime;
  to.add_option("--memory", f.memory,
                "The arena's size, such as 64M; it sheds drafts and checkpoints, and without -c "
                "picks the context")
      ->type_name("SIZE")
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

inline void add_text(CLI::App& to, Flags& flags) {
  to.add_option("-p,--prompt", flags.prompt.text,
                "The text; with -f, it follows the file after a blank line");
  to.add_option("-f,--file", flags.prompt.file, "A file with the text; - is standard input")
      ->type_name("FILE");
}

// As add_text, for a command whose MODEL the text may follow.
inline void add_text_after_model(CLI::App& to, Flags& flags) {
  add_text(to, flags);
  const auto take = [&flags](const std::string& text) {
    flags.prompt.text = text;
    flags.prompt.follows_input = true;
  };
  to.add_option_function<std::string>("PROMPT", take, "The text, as with -p")->excludes("--prompt");
}

inline void add_system(CLI::App& to, Flags& flags) {
  auto* system = to.add_option("--system", flags.prompt.system, "The system prompt");
  to.add_option("--system-file", flags.prompt.system_file, "A file with the system prompt")
      ->type_name("FILE")
      ->excludes(system);
}

inline void add_prompt(CLI::App& to, Flags& flags) {
  PromptFlags& f = flags.prompt;
  add_text_after_model(to, flags);
  add_system(to, flags);
  auto* raw = to.add_flag("--raw", f.raw, "Skip the chat format")
                  ->excludes("--system")
                  ->excludes("--system-file");
  to.add_flag("--control-tokens", f.control_tokens, "Read <|im_start|> and the like as tokens")
      ->needs(raw);
}

inline void add_thinking(CLI::App& to, GenerateFlags& f) {
  auto* thinking = to.add_flag_callback(
      "--thinking", [&f] { f.thinking = THIMBLE_THINKING_ON; },
      "Have a reasoning model think first; by default its template decides");
  to.add_flag_callback(
        "--no-thinking", [&f] { f.thinking = THIMBLE_THINKING_OFF; },
        "Have a reasoning model answer at once")
      ->excludes(thinking);
}

inline void add_sampling(CLI::App& to, Flags& flags) {
  GenerateFlags& f = flags.generate;
  const CLI::Range fraction(0.0, 1.0);
  to.add_option("-n,--max-tokens", f.max_tokens,
                "The most tokens to generate; default -1, no limit")
      ->check(CLI::Range(-1, 1 << 30, ""));
  to.add_option("--temp", f.temperature,
                "The temperature; 0 is greedy. This and the next four default to the model's")
      ->check(CLI::Range(0.0, 1e4));
  to.add_option("--top-k", f.top_k, "Draw from so many of the likeliest tokens; 0 is off")
      ->check(CLI::Range(0, 1 << 30, ""));
  to.add_option("--top-p", f.top_p,
                "Draw from the likeliest tokens, up to this probability; 1 is off")
      ->check(fraction);
  to.add_option("--min-p", f.min_p, "Drop tokens under this share of the likeliest; 0 is off")
      ->check(fraction);
  to.add_option("--repeat-penalty", f.repetition_penalty,
                "Discourage tokens that have been seen; 1 is off")
      ->check(CLI::Range(0.0, 1e4));
  to.add_option("--repeat-window", f.repetition_window,
                "Tokens that the penalty sees; default all");
  const CLI::Range penalty(-2.0, 2.0);
  to.add_option("--presence-penalty", f.presence_penalty,
                "Lower the logit of each token that the reply has, by this much")
      ->check(penalty);
  to.add_option("--frequency-penalty", f.frequency_penalty,
                "The same, for each time that the reply has it")
      ->check(penalty);
  to.add_flag("--allow-loops", f.allow_loops, "Do not end a reply that is stuck in a loop");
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
  add_thinking(to, f);
  auto* cache =
      to.add_option("--prefix-cache", f.prefix_cache, "Reuse this prefix file, and save to it")
          ->type_name("FILE")
          ->check(not_empty());
  to.add_flag("--prefix-read-only", f.prefix_read_only, "Do not save to it")->needs(cache);
}

inline void add_constraint(CLI::App& to, Flags& flags) {
  GrammarFlags& f = flags.grammar;
  auto* schema =
      to.add_option("--json-schema", f.json_schema,
                    "The reply is JSON of this schema, given as text or as a file; {} is any JSON")
          ->type_name("SCHEMA");
  to.add_option("--choice", f.choices, "The reply is exactly one of these; repeat it")
      ->allow_extra_args(false)
      ->excludes(schema);
}

inline void add_logprobs(CLI::App& to, Flags& flags) {
  GenerateFlags& f = flags.generate;
  to.add_option("--logit-bias", f.logit_bias,
                "Add -100 to 100 to a token's logit, as 198=-5; may be repeated")
      ->type_name("ID=BIAS")
      ->allow_extra_args(false)
      ->excludes("--choice");
  to.add_flag("--logprobs", f.logprobs, "With --json, give each token's log-probability");
  to.add_option("--top-logprobs", f.top_logprobs, "The same, with so many of the likeliest tokens")
      ->check(CLI::Range(0U, THIMBLE_MAX_TOP_LOGPROBS, ""));
}

inline void add_encoders(CLI::App& to, Flags& flags) {
  DocumentFlags& f = flags.documents;
  to.add_option("--embedder", f.embedder, "The embedding model; default by the documents' language")
      ->type_name("MODEL")
      ->check(not_empty());
  to.add_option("--reranker", f.reranker, "The reranking model; default likewise")
      ->type_name("MODEL")
      ->check(not_empty());
  to.add_flag("--multilingual", f.multilingual, "Take the multilingual defaults, also for English");
  to.add_flag("--no-rerank", f.no_rerank, "Search with the embedding model alone")
      ->excludes("--reranker");
}

inline void add_declining(CLI::App& to, Flags& flags) {
  AnswerSettings& f = flags.documents.answers;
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
inline CLI::Option* add_documents(CLI::App& to, Flags& flags) {
  DocumentFlags& f = flags.documents;
  to.get_option("MODEL")->required(false)->check(not_empty());
  CLI::App& group = *to.add_option_group("Documents");
  CLI::Option* paths = group
                           .add_option("--documents", f.paths,
                                       "Answer from this index, file or folder; may be repeated")
                           ->type_name("PATH")
                           ->allow_extra_args(false)
                           ->check(not_empty());
  group
      .add_option("--reply", f.reply,
                  "quote (default): the documents' own words. write: MODEL's, which can be wrong")
      ->check(CLI::IsMember({"quote", "write"}));
  add_encoders(group, flags);
  add_declining(group, flags);
  for (CLI::Option* option : group.get_options()) {
    if (option != paths && option != group.get_help_ptr()) option->needs(paths);
  }
  return paths;
}

inline void add_also(CLI::App& to, Flags& flags) {
  to.add_option("--also", flags.runtime.also,
                "More KV settings to measure in the same run: f16,'tq4 last=tq8'")
      ->delimiter(',')
      ->allow_extra_args(false);
}

inline void add_page(CLI::App& to, Flags& flags, const CLI::Range& seconds) {
  PageFlags& f = flags.serve.page;
  const auto add = [&to](const char* name, auto& value, const char* help) {
    return to.add_option(name, value, help)->allow_extra_args(false);
  };
  add("--title", f.title, "The page's heading");
  add("--suggest", f.suggestions, "A question for the page to offer; may be repeated");
  add("--reset-after", f.reset_seconds, "Idle seconds until the page forgets a visitor; default 90")
      ->check(seconds);
  add("--language", f.language, "The page's language: en, de, fr, es, it, nl, or any with --words")
      ->check(not_empty());
  add("--words", f.words_file, "A JSON object that replaces any of the page's words")
      ->type_name("FILE")
      ->check(not_empty());
  add("--keys", f.key_rows, "A row of the on-screen keyboard; repeat it for each row");
  add("--text-size", f.text_percent,
      "The size that each visit starts with, in percent; default 100")
      ->check(CLI::Range(75, 200, ""));
  add("--logo", f.logo_file, "A PNG, JPEG, SVG or WebP image, shown beside the heading")
      ->type_name("FILE")
      ->check(not_empty());
  add("--colour,--color", f.colour, "The page's colour, as '#rgb' or '#rrggbb'");
}

}  // namespace thimble::tools
