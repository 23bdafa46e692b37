#include "tools/cli/conversation.hpp"

#include <chrono>
#include <csignal>
#include <iostream>

#include "tools/serve/request.hpp"
#include "tools/util/format.hpp"
#include "tools/util/json.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

volatile std::sig_atomic_t interrupted = 0;

// While it lives, Ctrl-C ends the reply and not the process.
class CatchInterrupt {
 public:
  CatchInterrupt() {
    interrupted = 0;
    previous_ = std::signal(SIGINT, [](int) { interrupted = 1; });
  }
  CatchInterrupt(const CatchInterrupt&) = delete;
  CatchInterrupt& operator=(const CatchInterrupt&) = delete;
  ~CatchInterrupt() { std::ignore = std::signal(SIGINT, previous_); }

 private:
  void (*previous_)(int);
};

Path whole_path(const Path& path) { return weakly_canonical(absolute(path)); }

std::vector<Bias> read_biases(const Flags& flags) {
  std::vector<Bias> biases;
  biases.reserve(flags.generate.logit_bias.size());
  for (const std::string& text : flags.generate.logit_bias) biases.push_back(parse_bias(text));
  return biases;
}

}  // namespace

Request sampling_of(const GenerateFlags& flags, const HostedModel& model) {
  const GenerateFlags& f = flags;
  Request request;
  check(model.api().defaults(request));
  if (f.max_tokens >= 0) request.max_tokens = static_cast<uint32_t>(f.max_tokens);
  request.temperature = f.temperature.value_or(request.temperature);
  request.top_k = f.top_k.value_or(request.top_k);
  if (f.top_p) request.top_p = runtime_top_p(*f.top_p);
  request.min_p = f.min_p.value_or(request.min_p);
  request.repetition_penalty = f.repetition_penalty.value_or(request.repetition_penalty);
  request.repetition_window = f.repetition_window;
  request.presence_penalty = f.presence_penalty;
  request.frequency_penalty = f.frequency_penalty;
  request.allow_loops = f.allow_loops;
  request.seed = f.seed ? *f.seed : random_seed();
  request.thinking = f.thinking;
  return request;
}

Conversation::Conversation(const Flags& flags)
    : flags_(flags),
      system_(read_system_prompt(flags.prompt)),
      grammar_(flags.grammar.choices.empty() ? read_grammar(flags.grammar) : GrammarWords()),
      choices_(flags.grammar.choices),
      biases_(read_biases(flags)),
      setup_(flags.generate.prefix_cache.empty() ? flags.runtime : for_pinning(flags.runtime)),
      hosted_(setup_.session(setup_.options())),
      raw_(flags.prompt.raw) {
  const ModelInfo& info = setup_.model().info();
  if (!raw_ && info.has_tokenizer && !info.has_chat_format) {
    if (system_) fail("the model has no chat format, so it takes no system prompt");
    note("the model has no chat format, so the prompt is raw text");
    raw_ = true;
  }
  const GenerateFlags& f = flags.generate;
  const core::ChatRules chat = setup_.model().inside().chat.rules();
  if (f.thinking == THIMBLE_THINKING_ON && (raw_ || !chat.thinks)) {
    warn("--thinking has no effect without the chat format of a reasoning model");
  }
  if (f.thinking == THIMBLE_THINKING_OFF && !raw_ && grammar_.empty() && choices_.empty() &&
      chat.thought_at_start[THIMBLE_THINKING_OFF] == core::Thought::kOpen) {
    warn("--no-thinking has no effect, since this model's chat format always opens a thought");
  }
  if (!f.prefix_cache.empty()) {
    if (!f.logits_file.empty() && whole_path(f.prefix_cache) == whole_path(f.logits_file)) {
      throw UsageError("--logits and --prefix-cache name the same file");
    }
    prefix_file_.emplace(f.prefix_cache, f.prefix_read_only, setup_.model(), hosted_);
  }
  prepare_request();
}

void Conversation::prepare_request() {
  const GenerateFlags& f = flags_.generate;
  request_ = sampling_of(f, setup_.model());
  for (const std::string& stop : f.stop) stops_.push_back(stop.c_str());
  request_.stop = stops_.data();
  request_.stop_count = static_cast<uint32_t>(stops_.size());
  request_.ignore_end = f.ignore_end;
  request_.control_tokens = flags_.prompt.control_tokens;
  request_.grammar = grammar_.empty() ? nullptr : grammar_.data();
  request_.grammar_words = grammar_.size();
  choices_.add_to(request_);
  request_.logit_bias = biases_.data();
  request_.logit_bias_count = biases_.size();
  request_.logprobs = f.logprobs || f.top_logprobs > 0;
  request_.top_logprobs = f.top_logprobs;
  if (request_.logprobs && !flags_.json) throw UsageError("logprobs are printed only with --json");
  request_.drop_old_turns = f.drop_old_turns;
  request_.reserve_tokens = THIMBLE_RESERVE_SHARE;
  if (f.logits_file.empty()) return;
  const size_t vocabulary = setup_.model().info().vocabulary;
  logits_file_.emplace(f.logits_file, vocabulary);
  logits_.resize(hosted_.plan.batch * vocabulary);
  request_.logits = logits_.data();
  request_.logits_rows = hosted_.plan.batch;
  request_.logits_from = THIMBLE_LOGITS_AFTER_REUSE;
}

void Conversation::start(const std::string& text) {
  if (raw_) {
    std::string whole;
    for (const Turn& turn : history_) whole += turn.text;
    check_request(hosted_.session.start(whole + text, request_));
    return;
  }
  std::vector<Message> messages;
  if (system_) messages.push_back(message(THIMBLE_ROLE_SYSTEM, *system_));
  for (const Turn& turn : history_) messages.push_back(message(turn.role, turn.text));
  messages.push_back(message(THIMBLE_ROLE_USER, text));
  check_request(hosted_.session.start(messages, request_));
}

Conversation::Reply Conversation::generate(bool prints) {
  const auto began = std::chrono::steady_clock::now();
  const CatchInterrupt catching;
  std::optional<Progress> progress(std::in_place, "reading the prompt",
                                   hosted_.session.tokens().size());
  Reply reply;
  Step& step = reply.last;
  while (step.stop == THIMBLE_STOP_NONE && interrupted == 0) {
    const Status status = hosted_.session.step(step);
    if (!status.ok() && prints && !reply.text.empty()) std::cout << '\n' << std::flush;
    if (status.status == THIMBLE_DAMAGED) check(status, setup_.model().name() + " has changed");
    check_request(status);
    reply.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
    if (logits_file_) {
      logits_file_->add(
          std::span(logits_).first(size_t{step.logits_count} * setup_.model().info().vocabulary));
    }
    if (!step.has_token) {
      if (progress) progress->set(step.position);
      continue;
    }
    progress.reset();
    if (reply.tokens.empty()) reply.first_token_seconds = reply.seconds;
    reply.tokens.push_back(step.token);
    if (request_.logprobs) reply.logprobs.emplace_back(logprobs_of(setup_.model(), step));
    reply.text += text_of(step);
    if (prints) std::cout << text_of(step) << std::flush;
  }
  if (prints) std::cout << '\n' << std::flush;
  evaluated_tokens_ = step.position;
  return reply;
}

void Conversation::report_probabilities(const Reply& reply, json::object& fields) const {
  if (request_.logprobs) {
    fields["logprobs"] = reply.logprobs;
    fields["reply_logprob"] = reply.last.reply_logprob;
  }
  // Ctrl-C may have come before they were all scored.
  if (choices_.empty() || reply.last.stop == THIMBLE_STOP_NONE) return;
  fields["choice_probabilities"] = choices_.by_choice();
  if (!flags_.json) note(choices_.summary());
}

void Conversation::report(const Reply& reply, json::object fields) {
  const Step& last = reply.last;
  const PoolStats stats = hosted_.stats();
  uint64_t rejected = 0;
  json::object reasons;
  for (thimble_refusal reason = 0; reason < THIMBLE_REFUSAL_SLOTS; ++reason) {
    const uint64_t count = stats.refused_blocks[reason] - reported_.refused_blocks[reason];
    if (count == 0) continue;
    rejected += count;
    reasons[thimble_refusal_name(reason)] = count;
    warn(join("cached blocks refused: ", count, " (", thimble_refusal_name(reason), ")"));
  }
  reported_ = stats;
  warn_of_skipped(last.skipped_bytes);
  if (last.dropped_messages > 0) {
    note(join("dropped the ", last.dropped_messages, " oldest messages (", last.dropped_tokens,
              " tokens) to fit the context"));
  }
  if (last.stop == THIMBLE_STOP_CONTEXT) {
    warn(join("the context of ", hosted_.plan.context,
              " tokens is full, so the reply is cut short; raise --ctx"));
  }
  if (last.stop == THIMBLE_STOP_LOOP) {
    warn("the reply was stuck in a loop, so it was ended; --allow-loops lets it go on");
  }
  report_probabilities(reply, fields);
  const bool is_held = !grammar_.empty() || !choices_.empty();
  if (is_held && last.generated_tokens > 0 && last.stop != THIMBLE_STOP_END) {
    warn("the reply was cut short, so it may not match the schema or a choice");
  }
  if (!flags_.json) {
    if (prefix_file_)
      note(join("reused ", last.reused_tokens, " of ", last.prompt_tokens, " prompt tokens",
                last.missed_tokens > 0
                    ? join("; ", last.missed_tokens, " more were cached, but had no checkpoint")
                    : ""));
    return;
  }
  fields.insert(
      {{"text", reply.text},
       {"tokens", json::array(reply.tokens.begin(), reply.tokens.end())},
       {"passes", last.passes},
       {"prompt_tokens", last.prompt_tokens},
       {"reused_tokens", last.reused_tokens},
       {"missed_tokens", last.missed_tokens},
       {"miss_reason", thimble_refusal_name(last.refusal)},
       {"rejected_blocks", rejected},
       {"rejected_reasons", reasons},
       {"dropped_messages", last.dropped_messages},
       {"dropped_tokens", last.dropped_tokens},
       {"skipped_bytes", last.skipped_bytes},
       {"logits_hash", hex(last.logits_hash, 16)},
       {"stop_reason", last.stop == THIMBLE_STOP_NONE ? "cancelled" : thimble_stop_name(last.stop)},
       {"backend", stats.backend},
       {"threads", hosted_.plan.threads},
       {"seed", request_.seed},
       {"kv_bits_per_value", hosted_.plan.kv_bits_per_value},
       {"first_token_seconds", reply.first_token_seconds},
       {"seconds", reply.seconds}});
  print_json(fields);
}

bool Conversation::say(const std::string& text) {
  start(text);
  const Reply reply = generate(!flags_.json);
  report(reply, {});
  history_.erase(history_.begin(), history_.begin() + reply.last.dropped_messages);
  history_.push_back({THIMBLE_ROLE_USER, text});
  history_.push_back({THIMBLE_ROLE_ASSISTANT, reply.text});
  ++request_.seed;
  return reply.last.stop != THIMBLE_STOP_NONE;
}

bool Conversation::say_alone(const std::string& text, const json::object& fields) {
  start(text);
  const Reply reply = generate(!flags_.json);
  report(reply, fields);
  return reply.last.stop != THIMBLE_STOP_NONE;
}

std::string Conversation::write_unseen(const std::string& text) {
  start(text);
  Reply reply = generate(false);
  if (reply.last.stop == THIMBLE_STOP_NONE) fail("interrupted");
  return std::move(reply.text);
}

void Conversation::reset() {
  history_.clear();
  hosted_.session.wipe();
  evaluated_tokens_ = 0;
  if (prefix_file_) prefix_file_->save(0);
}

void Conversation::save() {
  if (logits_file_) logits_file_->commit();
  // With nothing said, the last conversation is still the file's.
  if (prefix_file_ && evaluated_tokens_ > 0) prefix_file_->save(evaluated_tokens_);
}

}  // namespace thimble::tools
