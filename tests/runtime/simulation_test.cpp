// Interleaves everything that can happen to a pool, from a seed, and compares every row of logits
// with a cold run. tests/CMakeLists.txt also builds it with each check removed, where it must fail.
#include <doctest/doctest.h>

#include <map>

#include "codecs/checksum.hpp"
#include "tests/support/storage.hpp"

namespace thimble::testing {
namespace {

constexpr uint32_t kRoomAfterLead = 140;
constexpr size_t kVocabulary = 100;

struct Visitor {
  Session session;
  Request request;
  std::vector<float> buffer = std::vector<float>(8 * kVocabulary);
  std::vector<float> rows;  // those handed out, from `first_row` on
  uint32_t first_row = 0;
  uint64_t logits_hash = 0;  // of a request with no buffer, so far
  bool running = false;
  uint32_t proposed = 0;  // tokens at its end that it has yet to accept or take back
};

class Simulation {
 public:
  // Every prompt starts with the same `lead` tokens.
  Simulation(const HostedModel& model, uint32_t lead, bool cuts_passes, uint64_t seed)
      : model_(model),
        random_(seed),
        lead_(random_tokens(lead, random_)),
        options_(choose_options(cuts_passes)),
        hosted_(model, options_) {
    hosted_.session.close();
    for (Visitor& visitor : visitors_) check(visitor.session.open(hosted_.pool));
    for (std::vector<Token>& piece : pieces_) piece = random_tokens(core::kBlockTokens, random_);
  }

  void step() {
    Visitor& visitor = visitors_[below(visitors_.size(), random_)];
    const uint32_t dice = below(100, random_);
    if (dice < 20 && visitor.running) return advance_all();
    if (dice < 68 && visitor.running) return advance(visitor);
    if (dice < 71 && visitor.proposed > 0) return accept_some(visitor);
    if (dice < 10) return pin(visitor);
    if (dice < 30) return propose_some(visitor);
    if (dice < 73) return start(visitor);  // which cancels a running request
    if (dice < 77) return append(visitor);
    if (dice < 83) return damage();
    if (dice < 93) return save(visitor);
    if (dice < 95) return load();
    if (dice < 97) return hosted_.pool.unpin();
    settle(visitor);
    visitor.proposed = 0;
    if (dice < 98) return visitor.session.wipe();
    check(visitor.session.open(hosted_.pool));
  }

  void end(std::map<std::string, uint64_t>& totals) {
    for (Visitor& visitor : visitors_) {
      settle(visitor);
      visitor.session.close();
    }
    hosted_.pool.unpin();
    const PoolStats stats = hosted_.stats();
    CHECK(stats.blocks_in_use == 0);
    CHECK_FALSE(storage_.writing);
    totals["reused tokens"] += stats.reused_tokens;
    totals["evictions"] += stats.evicted_blocks;
    totals["refusals"] += refused_in_all(stats);
    for (const auto& [name, count] : counts_) totals[name] += count;
  }

 private:
  Options choose_options(bool cuts_passes) {
    const auto lead = static_cast<uint32_t>(lead_.size());
    const bool has_bands = model_.inside().has_bands(core::LayerKind::kAttention);
    const auto settings =
        has_bands ? std::array{"auto", "4.6", "5.2"} : std::array{"tq4", "k5v2", "f16"};
    Options options = options_for(lead + kRoomAfterLead, pick(settings, random_));
    options.batch = 5 + below(60, random_);
    options.sessions = 3;
    options.cache_tokens = lead + 32 * (9 + below(10, random_));
    options.checkpoints = pick(std::array{THIMBLE_NO_CHECKPOINTS, 1U, 4U, 9U}, random_);
    if (cuts_passes)
      options.step_work = least_step_work(model_, options) * (2 + below(12, random_));
    return options;
  }

  // Prompts are made of a few pieces, so they share starts, and share middles after different
  // starts.
  std::vector<Token> make_prompt() {
    std::vector<Token> prompt;
    for (uint32_t n = 1 + below(4, random_); n > 0; --n) {
      const std::vector<Token> piece = pick(pieces_, random_);
      prompt.insert(prompt.end(), piece.begin(), piece.end());
    }
    prompt.resize(prompt.size() - below(32, random_));
    if (below(3, random_) == 0) prompt[below(prompt.size(), random_)] = below(kVocabulary, random_);
    prompt.insert(prompt.begin(), lead_.begin(), lead_.end());
    return prompt;
  }

  void make_request(Visitor& visitor) {
    visitor.request = greedy(below(6, random_));
    visitor.request.logits = visitor.buffer.data();
    visitor.request.logits_rows = 8;
    visitor.request.logits_from = THIMBLE_LOGITS_AFTER_REUSE;
  }

  void start(Visitor& visitor) {
    settle(visitor);
    make_request(visitor);
    // A request that asks for no logits may draft. Its reply is made to repeat itself, mostly.
    if (below(3, random_) == 0) {
      visitor.request = greedy(1 + below(30, random_));
      visitor.request.repetition_penalty = 0.02F;
      visitor.request.repetition_window = 2;
    }
    check(visitor.session.start(make_prompt(), visitor.request));
    visitor.running = true;
    visitor.proposed = 0;
  }

  void append(Visitor& visitor) {
    if (visitor.proposed > 0 || visitor.session.tokens().size() + 3 > options_.context) return;
    settle(visitor);
    make_request(visitor);
    check(visitor.session.append(random_tokens(1 + below(3, random_), random_), visitor.request));
    visitor.running = true;
  }

  // Some proposals are long enough to cross a block's end, and to overwrite a window's ring.
  void propose_some(Visitor& visitor) {
    const uint32_t count = 1 + below(below(4, random_) == 0 ? 70 : 8, random_);
    if (visitor.proposed > 0 || visitor.session.tokens().size() + count > options_.context) return;
    settle(visitor);
    make_request(visitor);
    visitor.request.max_tokens = 0;
    check(propose(visitor.session, random_tokens(count, random_), visitor.request));
    visitor.running = true;
    visitor.proposed = count;
  }

  // The request may still be running. What comes after the accepted tokens shows whether the others
  // have left a trace.
  void accept_some(Visitor& visitor) {
    const bool were_evaluated = !visitor.running;
    settle(visitor);
    const uint32_t kept = below(visitor.proposed + 1, random_);
    check(accept(visitor.session, kept));
    if (were_evaluated) counts_["tokens taken back"] += visitor.proposed - kept;
    visitor.proposed = 0;
    append(visitor);
  }

  void advance_all() {
    uint32_t with_rows = 0;
    uint32_t running = 0;
    const auto report = [&](thimble_session* session, const thimble_step& step,
                            const Status& status) {
      for (Visitor& visitor : visitors_) {
        if (visitor.session.get() == session) take_step(visitor, step, status);
      }
      if (step.logits_count > 0) ++with_rows;
    };
    check(hosted_.pool.step(report, running));
    CHECK(running == std::ranges::count_if(visitors_, &Visitor::running));
    if (with_rows > 1) ++counts_["passes that mixed sessions"];
  }

  void advance(Visitor& visitor) {
    Step step;
    const Status status = visitor.session.step(step);
    take_step(visitor, step, status);
  }

  void take_step(Visitor& visitor, const thimble_step& step, const Status& status) {
    if (status.status == THIMBLE_CACHE_FULL) return;
    REQUIRE(status.ok());
    REQUIRE(step.work <= options_.step_work);
    if (visitor.request.logits == nullptr) return take_drafted_step(visitor, step);
    if (step.logits_count > 0) {
      // A request that had to start again may find more of its prompt cached than before.
      if (step.logits_position != visitor.first_row + visitor.rows.size() / kVocabulary) {
        REQUIRE((visitor.rows.empty() ||
                 step.logits_position > visitor.first_row + visitor.rows.size() / kVocabulary));
        compare(visitor);
        visitor.first_row = step.logits_position;
      }
      visitor.rows.insert(visitor.rows.end(), visitor.buffer.data(),
                          visitor.buffer.data() + step.logits_count * kVocabulary);
    }
    if (step.stop == THIMBLE_STOP_NONE) return;
    REQUIRE(visitor.first_row + visitor.rows.size() / kVocabulary == step.position);
    settle(visitor);
  }

  void take_drafted_step(Visitor& visitor, const thimble_step& step) {
    visitor.running = step.stop == THIMBLE_STOP_NONE;
    if (!step.has_token) return;
    const auto evaluated = visitor.session.tokens().first(step.position);
    const auto cold = all_logits(model_, options_for(options_.context, options_.kv), evaluated);
    const uint64_t before = step.generated_tokens == 1 ? 0 : visitor.logits_hash;
    visitor.logits_hash = core::checksum(std::as_bytes(std::span(cold).last(kVocabulary)), before);
    REQUIRE(step.logits_hash == visitor.logits_hash);
    if (step.passes < step.generated_tokens) ++counts_["tokens that took no pass"];
  }

  void compare(Visitor& visitor) {
    if (visitor.rows.empty()) return;
    const size_t count = visitor.rows.size() / kVocabulary;
    const auto cold = all_logits(model_, options_for(options_.context, options_.kv),
                                 visitor.session.tokens().first(visitor.first_row + count));
    REQUIRE(same_bits(visitor.rows, std::span(cold).last(visitor.rows.size())));
    counts_["rows compared"] += count;
    visitor.rows.clear();
  }

  void settle(Visitor& visitor) {
    compare(visitor);
    visitor.running = false;
  }

  // A checksum guards reuse. It cannot guard a block that a request is reading, so none is left
  // open.
  void damage() {
    if (below(4, random_) > 0) return;
    for (Visitor& visitor : visitors_) {
      settle(visitor);
      visitor.proposed = 0;
      check(visitor.session.open(hosted_.pool));
    }
    const bool in_file = !storage_.content.empty() && below(2, random_) == 0;
    for (int i = 0; i < 4; ++i) {
      // Records are checked when a file is attached, and again, with their tiles, when they are
      // used.
      const auto memory =
          i % 2 == 0 && hosted_.plan.state_bytes > 0 ? state_memory(hosted_) : kv_memory(hosted_);
      flip_bit(in_file ? std::span(storage_.content) : memory, random_.next());
    }
    if (in_file && below(2, random_) == 0) load();
  }

  void save(const Visitor& visitor) {
    if (!saving_) {
      storage_.failing_call = storage_.calls + below(40, random_);
      saving_ = hosted_.pool
                    .start_save(storage_.callbacks(),
                                below(4, random_) == 0 ? nullptr : visitor.session.get())
                    .ok();
      return;
    }
    thimble_save_state state = THIMBLE_SAVE_RUNNING;
    Status status{};
    // Verifying the model takes a step for each part, which would leave few saves to finish.
    for (uint32_t n = 1 + below(5, random_); n > 0 && status.ok() && state == THIMBLE_SAVE_RUNNING;
         --n) {
      status = hosted_.pool.save_step(state);
    }
    saving_ = status.ok() && state == THIMBLE_SAVE_RUNNING;
    counts_["saves"] += state == THIMBLE_SAVE_WRITTEN ? 1 : 0;
    counts_["failed saves"] += status.status == THIMBLE_SYSTEM ? 1 : 0;
  }

  void load() {
    saving_ = false;
    const bool detach = below(4, random_) == 0;
    counts_["loads"] +=
        hosted_.pool.attach(detach ? std::span<const std::byte>() : storage_.content).ok() ? 1U
                                                                                           : 0U;
  }

  void pin(const Visitor& visitor) {
    const size_t lead = lead_.size() / core::kBlockTokens;
    const PoolStats stats = hosted_.stats();
    if (stats.blocks_pinned > lead + 3 || stats.file_blocks > lead + 12) hosted_.pool.unpin();
    counts_["pins"] += visitor.session.pin().ok() ? 1U : 0U;
  }

  const HostedModel& model_;
  core::Random random_;
  std::vector<Token> lead_;
  Options options_;
  MemoryStorage storage_;
  HostedSession hosted_;
  std::array<Visitor, 3> visitors_;
  std::array<std::vector<Token>, 3> pieces_;
  bool saving_ = false;
  std::map<std::string, uint64_t> counts_;
};

void simulate(const ModelSpec& spec, int seeds, uint32_t lead = 0) {
  const auto model = seeded_model(spec);
  std::map<std::string, uint64_t> totals;
  for (int seed = 0; seed < seeds * test_scale(); ++seed) {
    CAPTURE(seed);
    Simulation simulation(*model, lead, false, static_cast<uint64_t>(seed));
    for (int step = 0; step < 2000; ++step) simulation.step();
    simulation.end(totals);
  }
  CHECK(totals["rows compared"] > 1000);
  // The sanitizers get too few seeds for every rare event to come up.
  if (kSanitized) return;
  CHECK(totals.size() == 11);
  for (const auto& total : totals) {
    MESSAGE(total.first << ": " << total.second);
    CHECK(total.second > 5);
  }
}

}  // namespace

TEST_CASE(
    "through shared passes, drafts, proposals, reuse, eviction, cancels, saves, loads and faults, "
    "every "
    "logit equals a cold run's") {
  simulate({}, kSanitized ? 2 : 5);
}

TEST_CASE("so it does with windows and recurrent state") {
  for (const core::LayerKind kind : kStatefulKinds) simulate(spec_with(kind), kSanitized ? 1 : 5);
}

TEST_CASE("so it does with bands and their recent window, in every kind of model") {
  simulate(with_bands(), kSanitized ? 1 : 5);
  simulate(with_bands(mixed_spec()), kSanitized ? 1 : 5);
}

TEST_CASE("so it does around a resume point" * doctest::skip(is_quick_run())) {
  simulate(with_bands(), kSanitized ? 1 : 5, core::kResumeTokens - 2 * core::kBlockTokens);
}

TEST_CASE("so it does with layers that share keys and values") {
  simulate(shared_spec(), kSanitized ? 1 : 3);
  simulate(with_bands(shared_spec()), kSanitized ? 1 : 3);
}

TEST_CASE("so it does when steps cut every pass into pieces") {
  core::Random seeds(1);
  for (const ModelSpec& spec : every_kind_of_model()) {
    const auto model = seeded_model(spec);
    std::map<std::string, uint64_t> totals;
    for (int round = 0; round < (kSanitized ? 1 : 2) * test_scale(); ++round) {
      CAPTURE(round);
      Simulation simulation(*model, 0, true, seeds.next());
      for (int step = 0; step < (kSanitized ? 1000 : 3000); ++step) simulation.step();
      simulation.end(totals);
    }
    MESSAGE(totals["rows compared"]);
    CHECK(totals["rows compared"] > (kSanitized ? 0 : 300));
  }
}

TEST_CASE("so it does with layers of several kinds and sizes") {
  simulate(mixed_spec(), kSanitized ? 1 : 5);
}

}  // namespace thimble::testing
