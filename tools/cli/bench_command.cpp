// bench. As in llama-bench, prefill and decode are separate tests on random tokens, each starting
// from a context that is already `depth` tokens deep. Settings take turns, so they share the noise.
#include <algorithm>
#include <chrono>
#include <deque>
#include <iostream>
#include <map>

#include "codecs/numeric.hpp"
#include "tools/cli/setup.hpp"
#include "tools/eval/bandwidth.hpp"
#include "tools/util/format.hpp"
#include "tools/util/json.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

using Clock = std::chrono::steady_clock;
using Prompts = std::vector<std::vector<Token>>;  // one for each session

double seconds_of(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

// One figure of each repeat.
struct Samples {
  std::vector<double> all;

  [[nodiscard]] double median() const {
    if (all.empty()) return 0;
    std::vector<double> sorted = all;
    std::ranges::sort(sorted);
    return (sorted[sorted.size() / 2] + sorted[(sorted.size() - 1) / 2]) / 2;
  }

  [[nodiscard]] std::string text() const {
    if (all.empty()) return "-";
    const auto [low, high] = std::ranges::minmax(all);
    return join(fixed(median(), 1), " (", fixed(low, 1), " to ", fixed(high, 1), ')');
  }
};

struct Test {
  Samples rates;  // tokens a second
  // Over all the repeats.
  double tokens = 0;
  std::map<thimble_operation, double> seconds;

  [[nodiscard]] double milliseconds_a_token(thimble_operation operation) const {
    return seconds.contains(operation) ? 1e3 * seconds.at(operation) / tokens : 0;
  }

  [[nodiscard]] json::object operations() const {
    json::object out;
    for (const auto& entry : seconds)
      out[thimble_operation_name(entry.first)] = milliseconds_a_token(entry.first);
    return out;
  }
};

class Subject {
 public:
  Subject(const Setup& setup, const Options& options, const KvSetting& kv)
      : setting(kv), hosted(setup.session(traced(kv.applied_to(options)))) {
    sessions_.push_back(std::move(hosted.session));
    while (sessions_.size() < hosted.plan.sessions)
      check(sessions_.emplace_back().open(hosted.pool));
  }
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;

  // Each session has a text of its own. It times evaluating `more` tokens after the first `depth`,
  // and then drawing `generated` greedily. Returns how many passes drew tokens in a second.
  double time(const Prompts& texts, uint32_t depth, uint32_t more, uint32_t generated, Test& test) {
    for (size_t i = 0; i < sessions_.size() && depth > 0; ++i) {
      Step last;
      check(sessions_[i].start(std::span(texts[i]).first(depth), Request()));
      check(sessions_[i].run(last));
    }
    Request request;
    request.max_tokens = generated;
    request.ignore_end = request.no_reuse = true;
    running_ = &test;
    const Clock::time_point began = Clock::now();
    for (size_t i = 0; i < sessions_.size(); ++i) {
      const auto timed = std::span(texts[i]).subspan(depth, more);
      check(depth == 0 ? sessions_[i].start(timed, request) : sessions_[i].append(timed, request));
    }
    const auto passes = static_cast<double>(finish_all());
    const double seconds = seconds_of(Clock::now() - began);
    const auto tokens = static_cast<double>(sessions_.size() * (more + generated - 1));
    test.rates.all.push_back(tokens / seconds);
    test.tokens += tokens;
    running_ = nullptr;
    return passes / seconds;
  }

  [[nodiscard]] json::object to_json() const {
    return {{"kv_quant", setting.name()},
            {"kv_bits_per_value", hosted.plan.kv_bits_per_value},
            {"prefill_tps", prefill.rates.median()},
            {"decode_tps", decode.rates.median()},
            {"first_token_ms", first_token_ms.median()},
            {"bandwidth_share", bandwidth_share.median()},
            {"prefill_samples", json::array(prefill.rates.all.begin(), prefill.rates.all.end())},
            {"decode_samples", json::array(decode.rates.all.begin(), decode.rates.all.end())},
            {"prefill_ms_per_token", prefill.operations()},
            {"decode_ms_per_token", decode.operations()}};
  }

  KvSetting setting;
  HostedSession hosted;
  Test prefill, decode;
  Samples first_token_ms, bandwidth_share;

 private:
  // Returns the most passes that a session took.
  [[nodiscard]] uint64_t finish_all() const {
    Status failure{};
    uint64_t passes = 0;
    const auto report = [&](thimble_session*, const thimble_step& step, const Status& status) {
      if (!status.ok()) failure = status;
      passes = std::max(passes, step.passes);
    };
    for (uint32_t running = 1; running > 0; check(failure))
      check(hosted.pool.step(report, running));
    return passes;
  }

  Options traced(Options options) {
    options.trace_user = this;
    options.trace = [](void* user, thimble_operation next) {
      auto& self = *static_cast<Subject*>(user);
      const Clock::time_point now = Clock::now();
      if (self.running_ != nullptr && self.operation_ != THIMBLE_OPERATION_NONE) {
        self.running_->seconds[self.operation_] += seconds_of(now - self.since_);
      }
      self.operation_ = next;
      self.since_ = now;
    };
    return options;
  }

  std::vector<Session> sessions_;
  Test* running_ = nullptr;
  thimble_operation operation_ = THIMBLE_OPERATION_NONE;
  Clock::time_point since_;
};

void print_rates(const std::deque<Subject>& subjects, const BenchFlags& b) {
  Table table = {{"--kv-quant", "bits", join("prefill ", b.prompt_tokens), "first token",
                  join("decode ", b.generated_tokens), "of bandwidth"}};
  for (const Subject& s : subjects) {
    table.push_back(
        {s.setting.name(), fixed(s.hosted.plan.kv_bits_per_value, 2), s.prefill.rates.text(),
         b.prompt_tokens == 0 ? "-" : fixed(s.first_token_ms.median(), 1) + " ms",
         s.decode.rates.text(),
         b.generated_tokens == 0 ? "-" : fixed(100 * s.bandwidth_share.median(), 0) + '%'});
  }
  print_table(table);
}

void print_operations(const std::deque<Subject>& subjects) {
  Table table = {{"ms a token"}};
  std::vector<const Test*> tests;
  std::map<thimble_operation, double> operations;
  for (const Subject& s : subjects) {
    for (const Test* test : {&s.prefill, &s.decode}) {
      if (test->tokens == 0) continue;
      table[0].push_back(s.setting.name() + (test == &s.prefill ? " prefill" : " decode"));
      tests.push_back(test);
      operations.insert(test->seconds.begin(), test->seconds.end());
    }
  }
  for (const auto& entry : operations) {
    table.push_back({thimble_operation_name(entry.first)});
    for (const Test* test : tests)
      table.back().push_back(fixed(test->milliseconds_a_token(entry.first), 3));
  }
  print_table(table);
}

}  // namespace

void bench_command(const Flags& flags) {
  const BenchFlags& b = flags.bench;
  const uint32_t longest = std::max(b.prompt_tokens, b.generated_tokens);
  if (longest == 0) throw UsageError("there is nothing to time: -p and -n are both 0");
  const Setup setup(flags.runtime);
  Options options = setup.options();
  // Replies to random tokens repeat themselves, which would flatter a draft.
  if (!flags.runtime.draft) options.draft = THIMBLE_NO_DRAFT;
  if (options.context == 0) options.context = b.depth + longest;
  if (options.context < b.depth + longest) {
    fail("the test needs a context of ", b.depth + longest, " tokens, not ", options.context);
  }
  core::Random random(1);
  Prompts texts(std::max(options.sessions, 1U), std::vector<Token>(b.depth + longest));
  for (std::vector<Token>& text : texts) {
    for (Token& token : text)
      token = static_cast<Token>(random.next() % setup.model().info().vocabulary);
  }

  std::deque<Subject> subjects;
  for (const KvSetting& setting : setup.settings()) {
    Test warm_up;
    subjects.emplace_back(setup, options, setting).time(texts, b.depth, 1, 1, warm_up);
  }
  Samples bandwidth;
  {
    Progress progress("timing", b.repeats);
    for (uint32_t repeat = 0; repeat < b.repeats; ++repeat, progress.add(1)) {
      if (b.generated_tokens > 0)
        bandwidth.all.push_back(measure_bandwidth(setup.model(), options));
      for (Subject& s : subjects) {
        if (b.prompt_tokens > 0) {
          s.first_token_ms.all.push_back(1e3 /
                                         s.time(texts, b.depth, b.prompt_tokens, 1, s.prefill));
        }
        if (b.generated_tokens > 0) {
          const double pass_rate = s.time(texts, b.depth, 1, b.generated_tokens, s.decode);
          const double bytes = bytes_per_pass(setup.model(), s.setting.applied_to(options),
                                              b.depth + (b.generated_tokens + 1) / 2.0);
          s.bandwidth_share.all.push_back(bytes * pass_rate / bandwidth.all.back());
        }
      }
    }
  }

  const char* backend = subjects[0].hosted.stats().backend;
  if (flags.json) {
    json::array also;
    for (size_t i = 1; i < subjects.size(); ++i) also.push_back(subjects[i].to_json());
    json::object out = subjects[0].to_json();
    out.insert({{"backend", backend},
                {"threads", options.threads},
                {"sessions", texts.size()},
                {"depth", b.depth},
                {"bandwidth_bytes_per_second", bandwidth.median()},
                {"also", also}});
    print_json(out);
    return;
  }
  std::cout << "tokens a second at depth " << b.depth << ", on " << backend << " with "
            << options.threads << " threads"
            << (texts.size() > 1 ? join(", over ", texts.size(), " sessions") : "")
            << ": the median and range of " << b.repeats << " repeats\n";
  print_rates(subjects, b);
  if (b.generated_tokens > 0) {
    std::cout << "merely reading the model reaches " << fixed(bandwidth.median() / 1e9, 1)
              << " GB/s\n";
  }
  std::cout << '\n';
  print_operations(subjects);
}

}  // namespace thimble::tools
