// What the command line asks for. arguments.cpp fills it in, and each command reads its part.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/thimble.h"
#include "tools/index/answerer.hpp"
#include "tools/serve/page_settings.hpp"

namespace thimble::tools {

struct RuntimeFlags {
  std::string model;
  std::string tokenizer;  // of a llama2.c checkpoint
  uint32_t context = 0;   // 0, here and below, leaves the choice to the planner
  std::string memory;
  std::string fit;
  uint32_t threads = 0;
  uint32_t batch = 0;
  uint32_t step_work = 0;
  uint32_t max_input_bytes = 0;
  uint32_t sessions = 0;
  uint32_t cache_tokens = 0;
  std::optional<uint32_t> checkpoints;
  std::optional<uint32_t> draft;
  std::string backend = "auto";
  std::string array_images;
  std::string kv = "auto";
  std::vector<std::string> kv_layers;
  std::vector<std::string> also;  // more KV settings, to compare in the same run
  bool lock = false;
  bool pins = false;  // not a flag: the command is going to pin a text
};

struct PromptFlags {
  std::optional<std::string> text;
  std::optional<std::string> file;
  std::optional<std::string> system;
  std::optional<std::string> system_file;
  bool follows_input = false;  // the text was given as PROMPT, and not with -p
  bool raw = false;
  bool control_tokens = false;
};

struct GenerateFlags {
  int32_t max_tokens = -1;
  std::optional<float> temperature;
  std::optional<uint32_t> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  uint32_t repetition_window = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::vector<std::string> logit_bias;
  bool allow_loops = false;
  bool logprobs = false;
  uint32_t top_logprobs = 0;
  std::optional<uint64_t> seed;
  std::vector<std::string> stop;
  bool ignore_end = false;
  thimble_thinking thinking = THIMBLE_THINKING_DEFAULT;
  bool drop_old_turns = false;
  std::string prefix_cache;
  bool prefix_read_only = false;
  std::string logits_file;
};

struct GrammarFlags {
  std::optional<std::string> json_schema;  // the schema itself, or its file
  std::vector<std::string> choices;
  std::string name = "grammar";
  bool is_for_arguments = false;
  bool is_lenient = false;
};

struct DocumentFlags {
  std::vector<std::string> paths;
  std::string embedder, reranker;  // empty for the defaults
  bool multilingual = false;
  bool no_rerank = false;
  std::string fit;                  // only for `index`
  uint32_t context = 0, batch = 0;  // of the encoders; only for `search`
  std::string reply = "quote";
  AnswerSettings answers;

  [[nodiscard]] bool writes() const { return reply == "write"; }
};

struct ServeFlags {
  std::string host = "127.0.0.1";
  uint16_t port = 8080;
  std::optional<std::string> api_key;
  std::optional<std::string> api_key_file;
  std::vector<std::string> allowed_hosts;
  std::vector<std::string> allowed_origins;
  std::string name;
  uint32_t queue = 16;
  uint32_t connections = 64;
  std::string max_body = "1M";
  double idle_seconds = 30;
  double drain_seconds = 30;
  PageFlags page;
};

struct PackFlags {
  std::string weights;
  uint32_t vocabulary = 0;
  std::vector<std::string> keep_texts;
  std::string calibrate;
  std::string chat_format = "auto";
  std::string conditioning = "all";
};

struct BenchFlags {
  uint32_t prompt_tokens = 512;
  uint32_t generated_tokens = 128;
  uint32_t depth = 0;
  uint32_t repeats = 5;
};

struct EvalFlags {
  uint32_t chunks = 8;
  std::string reference;
  std::vector<double> depths;
  std::vector<uint32_t> lengths;
  uint32_t trials = 1;
};

struct CacheFlags {
  std::vector<std::string> models;
  bool names_only = false;
  bool also_shared = false;
};

struct HelpFlags {
  std::vector<std::string> topic;
  bool man_page = false;
  std::string shell;
};

struct Flags {
  RuntimeFlags runtime;
  PromptFlags prompt;
  GenerateFlags generate;
  GrammarFlags grammar;
  DocumentFlags documents;
  ServeFlags serve;
  PackFlags pack;
  BenchFlags bench;
  EvalFlags eval;
  CacheFlags cache;
  HelpFlags help;
  std::string output;
  std::string header_file;
  std::vector<std::string> paths;
  bool self_test = false;
  bool json = false;
};

// Each throws a Failure if it does not succeed.
void pack_command(const Flags& flags);
void plan_command(const Flags& flags);
void doctor_command(const Flags& flags);
void run_command(const Flags& flags);
void chat_command(const Flags& flags);
void tokenize_command(const Flags& flags);
void embed_command(const Flags& flags);
void index_command(const Flags& flags);
void search_command(const Flags& flags);
void grammar_command(const Flags& flags);
void serve_command(const Flags& flags);
void bench_command(const Flags& flags);
void eval_kl_command(const Flags& flags);
void eval_needle_command(const Flags& flags);
void eval_answers_command(const Flags& flags);
void prefix_build_command(const Flags& flags);
void prefix_inspect_command(const Flags& flags);
void prefix_verify_command(const Flags& flags);
void list_command(const Flags& flags);
void pull_command(const Flags& flags);
void rm_command(const Flags& flags);
void help_command(const Flags& flags);
void version_command(const Flags& flags);
void completion_command(const Flags& flags);

}  // namespace thimble::tools
