// Tokens that are evaluated first, and only then committed or taken back.
#include <doctest/doctest.h>

#include "tests/support/storage.hpp"

namespace thimble::testing {
namespace {

using Tokens = std::vector<Token>;

constexpr uint32_t kRoom = 256;

void evaluate_proposal(const Session& session, const Tokens& tokens) {
  check(propose(session, tokens, Request()));
  finish(session);
}

}  // namespace

TEST_CASE("tokens that are taken back leave no trace, in a reply or in the bytes of a saved file") {
  core::Random random(1);
  for (const ModelSpec& spec : every_kind_of_model()) {
    const auto model = seeded_model(spec);
    for (const uint32_t kept : {0U, 1U, 14U, 15U, 99U, 100U}) {
      CAPTURE(kept);
      // The proposal starts within a block, and is longer than a window's ring.
      Tokens text = random_tokens(50, random);
      const Tokens proposal = random_tokens(100, random);
      Options options = options_for(kRoom, "auto");
      options.checkpoints = 1;
      const HostedSession hosted(*model, options);
      hosted.prefill(text);
      evaluate_proposal(hosted.session, proposal);
      check(accept(hosted.session, kept));

      const uint64_t before = hosted.stats().evaluated_tokens;
      check(hosted.session.append(Tokens{5}, Request()));
      finish(hosted.session);
      // A state goes back to where the proposal began, and no further. Recent windows alone can
      // also be cut short within their newest block.
      const bool is_cut = spec.has_bands && spec.shape.window == 0 && kept == 99;
      const bool repeats_kept = hosted.plan.state_bytes > 0 && kept < proposal.size() && !is_cut;
      CHECK(hosted.stats().evaluated_tokens - before == (repeats_kept ? kept + 1 : 1));

      text.insert(text.end(), proposal.begin(), proposal.begin() + kept);
      text.push_back(5);
      Request no_checkpoints_planned;
      no_checkpoints_planned.no_reuse = true;
      const HostedSession cold(*model, options);
      cold.prefill(text, no_checkpoints_planned);
      MemoryStorage saved;
      MemoryStorage expected;
      hosted.pool.wipe();
      saved.save(hosted);
      expected.save(cold);
      CHECK(saved.content == expected.content);
    }
  }
}

TEST_CASE("nothing that is only proposed can be found by another session, pinned or saved") {
  core::Random random(2);
  for (const ModelSpec& spec : every_kind_of_model()) {
    const auto model = seeded_model(spec);
    Options options = options_for(kRoom, "auto");
    options.checkpoints = 5;
    options.sessions = 2;
    const HostedSession hosted(*model, options);
    hosted.prefill(random_tokens(32, random));
    evaluate_proposal(hosted.session, random_tokens(64, random));
    CHECK(hosted.stats().blocks_cached == 1);
    CHECK(hosted.session.pin().status == THIMBLE_INVALID_ARGUMENT);
    MemoryStorage storage;
    CHECK_FALSE(hosted.pool.start_save(storage.callbacks(), hosted.session.get()).ok());
    CHECK_FALSE(hosted.session.append(Tokens{1}, Request()).ok());
    CHECK_FALSE(accept(hosted.session, 65).ok());

    check(accept(hosted.session, 64));
    Tokens longer(hosted.session.tokens().begin(), hosted.session.tokens().end());
    longer.push_back(1);
    Session other;
    check(other.open(hosted.pool));
    CHECK(run(other, longer).last.reused_tokens == 96);
  }
}

TEST_CASE("with no room for a copy of the state, taking back evaluates the text again") {
  const auto model = seeded_model(spec_with(core::LayerKind::kDelta));
  Options options = options_for(kRoom);
  options.checkpoints = THIMBLE_NO_CHECKPOINTS;
  const HostedSession hosted(*model, options);
  hosted.prefill(Tokens{1, 2, 3});
  evaluate_proposal(hosted.session, {4, 5});
  check(accept(hosted.session, 1));
  check(hosted.session.append(Tokens{6}, greedy(3)));
  CHECK(finish(hosted.session).equals(run_cold(*model, options, Tokens{1, 2, 3, 4, 6})));
}

}  // namespace thimble::testing
