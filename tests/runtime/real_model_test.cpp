// The case that oMLX got wrong, on a real model. tests/tools/test_real_model.py runs this program
// with THIMBLE_TEST_MODEL set.
#include <doctest/doctest.h>

#include "tests/support/runs.hpp"
#include "tools/calibrate/corpus.hpp"
#include "tools/eval/kl.hpp"
#include "tools/eval/needle.hpp"
#include "tools/util/processors.hpp"

namespace thimble::testing {

TEST_CASE(
    "a password deep in a long record is found with the same bits cold, from RAM and from a file") {
  const HostedModel model(
      tools::environment("THIMBLE_TEST_MODEL").value_or("THIMBLE_TEST_MODEL is not set"));
  // The case itself has nearly 8K tokens, which takes minutes and so is left to the long tests.
  const uint32_t length = test_scale() > 1 ? 7900 : 1500;
  const tools::Haystack haystack = tools::make_haystack(model, length, {0.6}, 0);
  const tools::Needle& needle = haystack.needles[0];
  std::string record = haystack.text;
  record.replace(record.find(needle.cue), needle.cue.size() + needle.code.size(),
                 "Note that the backup door password is QX-7391-ZULU");
  const std::string question = record + "Remember that the backup door password is";
  const std::string new_question = record + "In short, the crews";
  const tools::Threads threads(tools::default_thread_count());
  const auto finds_password = [](const Outcome& outcome) {
    return outcome.text().starts_with(" QX-7391-ZULU");
  };

  Options options = threads.options();
  options.context = 8192;
  options.kv = "f16";
  REQUIRE(finds_password(run_cold(model, options, question, greedy(16))));

  options.kv = "tq4";
  for (const char* layers : {"", "last=f16"}) {
    options.kv_layers = layers;
    const TempFolder folder;
    Outcome cold;
    const Outcome new_cold = run_cold(model, options, new_question, greedy(16));
    const auto check_hits = [&](const HostedSession& hosted) {
      const Outcome same = run(hosted.session, question, greedy(16));
      CHECK(same.equals(cold));
      CHECK(same.last.reused_tokens == same.last.prompt_tokens - 1);
      const Outcome other = run(hosted.session, new_question, greedy(16));
      CHECK(other.equals(new_cold));
      CHECK(other.last.reused_tokens > length - 100);
    };
    {
      const tools::FileStorage storage(folder / "record");
      const HostedSession hosted(model, options);
      cold = run(hosted.session, question, greedy(16));
      CHECK_MESSAGE(finds_password(cold), cold.text());
      thimble_save_state state = THIMBLE_SAVE_RUNNING;
      check(hosted.pool.save(storage.get(), hosted.session.get(), state));
      check(hosted.pool.attach(std::span<const std::byte>()));
      check_hits(hosted);
    }
    const tools::FileStorage storage(folder / "record");
    const HostedSession restarted(model, options);
    check(restarted.pool.attach(storage.get()));
    check_hits(restarted);
  }
}

TEST_CASE("the default cache loses no more when a text starts with one token several times") {
  const HostedModel model(
      tools::environment("THIMBLE_TEST_MODEL").value_or("THIMBLE_TEST_MODEL is not set"));
  const tools::Threads threads(tools::default_thread_count());
  const auto kl_after_line_ends = [&](size_t count) {
    std::vector<Token> text = model.tokenize(tools::held_out_text());
    text.resize(384);
    std::fill_n(text.begin(), count, model.tokenize("\n")[0]);
    const std::array settings = {tools::KvSetting{"auto", ""}};
    return tools::measure_kl(model, threads.options(), settings, std::array{text})[0].kl_mean;
  };
  const double usual = kl_after_line_ends(1);
  CHECK(kl_after_line_ends(2) < 1.5 * usual);
  CHECK(kl_after_line_ends(40) < 1.5 * usual);
}

TEST_CASE("needles that are in a record are found, and one whose code is not there is missed") {
  const HostedModel model(
      tools::environment("THIMBLE_TEST_MODEL").value_or("THIMBLE_TEST_MODEL is not set"));
  tools::Haystack haystack = tools::make_haystack(model, 200, {0.2, 0.5, 0.8}, 0);
  haystack.needles[1].code = "QX-7391-ZULU";
  const tools::Threads threads(tools::default_thread_count());
  Options options = threads.options();
  options.context = 200 + tools::kQuestionTokens;
  CHECK(tools::find_needles(HostedSession(model, options), haystack) ==
        std::vector{true, false, true});
}

}  // namespace thimble::testing
