// Lets Python try the schema compiler and the matcher on many schemas, with no model run.
// tools/dev/bench/grammar_probe.py describes the requests, a line of JSON each, and their answers.
// The one argument, if there is any, is a packed model whose vocabulary is masked.
#include <ctime>
#include <fstream>
#include <iostream>

#include "runtime/base/utf8.hpp"
#include "runtime/model/model.hpp"
#include "tests/schema/walk.hpp"
#include "tools/schema/schema.hpp"
#include "tools/util/hosted.hpp"

namespace thimble::testing {
namespace {

namespace json = boost::json;
using tools::JsonView;

double processor_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

// Resident memory, on Linux. getrusage would count that of the parent process too.
size_t peak_kib() {
  std::ifstream status("/proc/self/status");
  size_t kib = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kib;
  }
  return kib;
}

// The time of the mask before each token of the text: the median of several.
json::array time_masks(const tools::HostedModel& model, core::Matcher matcher,
                       std::string_view text) {
  const core::Model& inside = model.inside();
  std::vector<float> logits(inside.vocabulary.starts.size() - 1);
  json::array times;
  for (const Token token : model.tokenize(text)) {
    std::array<double, 9> seconds{};
    for (double& each : seconds) {
      std::ranges::fill(logits, 0.0F);
      const double start = processor_seconds();
      const bool any = matcher.mask(inside.vocabulary, inside.end_tokens, logits);
      each = processor_seconds() - start;
      if (!any || logits[token] != 0) tools::fail("a token of the text is masked");
    }
    std::ranges::sort(seconds);
    times.push_back(seconds[seconds.size() / 2]);
    std::ignore = matcher.advance(inside.vocabulary.printed(token));
  }
  return times;
}

json::object answer(const JsonView& request, const tools::HostedModel* model) {
  const double start = processor_seconds();
  const tools::JsonDocument schema(request["schema"].string(), "schema");
  const std::string_view form = request["form"].string();
  const tools::GrammarWords words = form == "reply"
                                        ? tools::compile_schema(schema.root())
                                        : tools::compile_arguments(schema.root(), form == "strict");
  const double seconds = processor_seconds() - start;
  tools::check(core::GrammarTable::check(words));
  const core::Matcher fresh{core::GrammarTable(words)};

  json::array walks;
  json::array dead_ends;
  if (const uint32_t count = request["walks"].count_or(0); count > 0) {
    const Walker walker(words);
    core::Random random(request["seed"].count_or(0));
    for (uint32_t i = 0; i < count; ++i) {
      const Walk made = walker.walk(random, request["most_bytes"].count_or(1000));
      const std::string_view text = core::slice(made.text, 0, core::valid_utf8_size(made.text));
      if (made.end == Walk::End::kComplete) walks.emplace_back(made.text);
      if (made.end == Walk::End::kDeadEnd) dead_ends.emplace_back(text);
    }
  }
  json::array accepted;
  json::array mask_seconds;
  for (const JsonView& text : request["texts"].items()) {
    core::Matcher matcher = fresh;
    accepted.push_back(matcher.advance(text.string()) && matcher.is_complete());
    if (model != nullptr) mask_seconds.push_back(time_masks(*model, fresh, text.string()));
  }
  return {{"bytes", sizeof words[0] * words.size()},
          {"seconds", seconds},
          {"walks", walks},
          {"dead_ends", dead_ends},
          {"accepted", accepted},
          {"mask_seconds", mask_seconds}};
}

}  // namespace
}  // namespace thimble::testing

int main(int argc, char** argv) try {
  namespace tools = thimble::tools;
  namespace testing = thimble::testing;
  const auto model = argc > 1 ? std::make_unique<tools::HostedModel>(argv[1]) : nullptr;
  for (std::string line; std::getline(std::cin, line);) {
    const tools::JsonDocument request(line, "request");
    const double start = testing::processor_seconds();
    boost::json::object answer;
    try {
      answer = testing::answer(request.root(), model.get());
    } catch (const tools::Failure& failure) {
      answer = {{"error", failure.what()}, {"seconds", testing::processor_seconds() - start}};
    }
    answer["peak_kib"] = testing::peak_kib();
    tools::print_json(answer);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
