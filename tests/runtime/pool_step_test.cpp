// Several sessions in one forward pass.
#include <doctest/doctest.h>

#include <map>

#include "tests/support/runs.hpp"

namespace thimble::testing {
namespace {

using Tokens = std::vector<Token>;

// A pool with all of its sessions open, which counts the operations that begin in it.
struct Crowd {
  Crowd(const HostedModel& model, Options options) : hosted(model, traced(options)) {
    hosted.session.close();
    sessions.resize(options.sessions);
    for (Session& session : sessions) check(session.open(hosted.pool));
  }

  Options traced(Options options) {
    options.trace = [](void* user, thimble_operation operation) {
      ++static_cast<Crowd*>(user)->operations[operation];
    };
    options.trace_user = this;
    return options;
  }

  uint32_t step() {
    uint32_t running = 0;
    const auto report = [&](thimble_session* session, const thimble_step& made,
                            const Status& status) {
      statuses[session] = status.status;
      Step copy;
      static_cast<thimble_step&>(copy) = made;
      if (status.ok()) outcomes[session].add(copy, {}, 0);
    };
    check(hosted.pool.step(report, running));
    return running;
  }

  void finish() {
    while (step() > 0) {
    }
  }

  std::map<thimble_operation, uint32_t> operations;
  HostedSession hosted;
  std::vector<Session> sessions;
  std::map<thimble_session*, Outcome> outcomes;
  std::map<thimble_session*, thimble_status> statuses;
};

Options for_sessions(uint32_t sessions, uint32_t batch) {
  Options options = options_for(128, "tq4", batch);
  options.sessions = sessions;
  options.draft = THIMBLE_NO_DRAFT;
  return options;
}

}  // namespace

TEST_CASE("sessions that step together give what each gives alone, in every family") {
  const tools::Threads threads(3);
  core::Random random(1);
  for (const std::string family : kArchitectures) {
    CAPTURE(family);
    const HostedModel& model = fixture_model(family);
    // The first batch has fewer rows than there are sessions.
    for (const uint32_t batch : {3U, 32U}) {
      Options options = threads.options();
      options.context = 128;
      options.sessions = 5;
      options.batch = batch;
      Crowd crowd(model, options);
      std::vector<Outcome> alone;
      for (const Session& session : crowd.sessions) {
        const Tokens prompt = random_tokens(1 + below(70, random), random);
        Request request = greedy(1 + below(40, random));
        request.temperature = pick(std::array{0.0F, 0.8F}, random);
        request.seed = random.next();
        alone.push_back(run_cold(model, options_for(128, nullptr), prompt, request));
        check(session.start(prompt, request));
      }
      crowd.finish();
      for (size_t i = 0; i < alone.size(); ++i) {
        const Outcome& together = crowd.outcomes[crowd.sessions[i].get()];
        CHECK(together.equals(alone[i]));
        CHECK(together.text() == alone[i].text());
      }
    }
  }
}

TEST_CASE("four sessions draw four tokens with as many passes over each matrix as one makes") {
  const auto model = seeded_model(mixed_spec());
  const auto products_in_a_step = [&](uint32_t sessions) {
    Crowd crowd(*model, for_sessions(sessions, 32));
    Token first = 0;
    for (const Session& session : crowd.sessions) check(session.start(Tokens{first++}, greedy(9)));
    crowd.step();
    crowd.operations.clear();
    CHECK(crowd.step() == sessions);
    CHECK(crowd.operations[THIMBLE_OPERATION_SAMPLE] == sessions);
    return std::array{crowd.operations[THIMBLE_OPERATION_PROJECT],
                      crowd.operations[THIMBLE_OPERATION_RECUR],
                      crowd.operations[THIMBLE_OPERATION_FEED_FORWARD],
                      crowd.operations[THIMBLE_OPERATION_OUTPUT]};
  };
  CHECK(products_in_a_step(1) == std::array{6U, 1U, 4U, 1U});
  CHECK(products_in_a_step(4) == products_in_a_step(1));
}

TEST_CASE("a long prompt takes the rows that a reply leaves, and never stalls it") {
  const auto model = seeded_model();
  core::Random random(2);
  Crowd crowd(*model, for_sessions(2, 8));
  check(crowd.sessions[0].start(random_tokens(100, random), greedy(1)));
  check(crowd.sessions[1].start(Tokens{1}, greedy(50)));
  crowd.step();
  for (uint32_t pass = 1; pass <= 10; ++pass) {
    crowd.step();
    CHECK(crowd.outcomes[crowd.sessions[0].get()].last.position == 7 * pass);
    CHECK(crowd.outcomes[crowd.sessions[1].get()].tokens.size() == pass);
  }
}

TEST_CASE("beside a reply a prompt gets 16 rows of a large batch, and all of it once alone") {
  const auto model = seeded_model();
  core::Random random(3);
  Crowd crowd(*model, for_sessions(2, 64));
  check(crowd.sessions[0].start(Tokens{1}, greedy(3)));
  while (crowd.outcomes[crowd.sessions[0].get()].tokens.empty()) crowd.step();
  check(crowd.sessions[1].start(random_tokens(100, random), greedy(1)));
  for (const uint32_t position : {0U, 16U, 80U}) {
    crowd.step();
    CHECK(crowd.outcomes[crowd.sessions[1].get()].last.position == position);
  }
}

TEST_CASE("a value that is not finite fails its own session, and no other in the pass") {
  constexpr Token kSpoilt = 7;
  const auto model = seeded_model({.weights = core::WeightType::kF16});
  // The model has been verified, so only the arithmetic can notice this infinity.
  core::store(const_cast<std::byte*>(model->inside().embedding.data) + size_t{2} * kSpoilt,
              uint16_t{0x7C00});
  const Tokens good = {1, 2, 3};
  const Outcome alone = run_cold(*model, options_for(128), good, greedy(1));

  Crowd crowd(*model, for_sessions(3, 32));
  check(crowd.sessions[0].start(good, greedy(1)));
  check(crowd.sessions[1].start(Tokens{1, kSpoilt, 3}, greedy(1)));
  check(crowd.sessions[2].start(good, greedy(1)));
  crowd.finish();
  CHECK(crowd.operations[THIMBLE_OPERATION_EMBED] == 1);
  CHECK(crowd.statuses[crowd.sessions[1].get()] == THIMBLE_NON_FINITE);
  CHECK(crowd.outcomes[crowd.sessions[0].get()].equals(alone));
  CHECK(crowd.outcomes[crowd.sessions[2].get()].equals(alone));
}

TEST_CASE("a session that finds the cache full is told so, and goes on once there is room") {
  const auto model = seeded_model();
  Options options = for_sessions(2, 32);
  options.cache_tokens = 32;
  Crowd crowd(*model, options);
  check(crowd.sessions[0].start(Tokens{1}, greedy(2)));
  while (crowd.outcomes[crowd.sessions[0].get()].tokens.empty()) crowd.step();
  check(crowd.sessions[1].start(Tokens{2}, greedy(2)));
  crowd.step();
  CHECK(crowd.step() == 1);
  CHECK(crowd.statuses[crowd.sessions[1].get()] == THIMBLE_CACHE_FULL);
  crowd.sessions[0].close();
  crowd.finish();
  CHECK(crowd.outcomes[crowd.sessions[1].get()].equals(
      run_cold(*model, options_for(128), Tokens{2}, greedy(2))));
}

TEST_CASE("a pool with no request running reports nothing, and null arguments are refused") {
  const auto model = seeded_model();
  Crowd crowd(*model, for_sessions(2, 32));
  run(crowd.sessions[0], Tokens{1});
  CHECK(crowd.step() == 0);
  CHECK(crowd.statuses.empty());
  uint32_t running = 0;
  CHECK(thimble_pool_step(crowd.hosted.pool.get(), nullptr, nullptr, &running, nullptr) ==
        THIMBLE_INVALID_ARGUMENT);
}

}  // namespace thimble::testing
