// The self-test has to notice a backend that is wrong.
#include "tools/selftest/self_test.hpp"

#include <doctest/doctest.h>

#include <sstream>

#include "tests/support/runs.hpp"
#include "tools/selftest/processor.hpp"

namespace thimble::testing {
namespace {

using core::DeviceStatus;

enum class Flaw : uint8_t {
  kNone,
  kWrongRow,
  kShortMask,
  kOneHeadUnwritten,
  kOneNan,
  kTimeout,
  kDeclinesAll
};

class Flawed : public tools::ProcessorAttention {
 public:
  explicit Flawed(Flaw flaw) : flaw_(flaw) {}

  DeviceStatus store(const core::AttentionJob& given, const float* keys,
                     const float* values) override {
    const bool swaps = flaw_ == Flaw::kWrongRow && given.positions.begin == 1099;
    return ProcessorAttention::store(given, keys, swaps ? keys : values);
  }

  DeviceStatus attend(const core::AttentionJob& given, const float* queries, float* out) override {
    if (flaw_ == Flaw::kTimeout) return {core::DeviceFault::kTimeout, "it took too long"};
    if (flaw_ == Flaw::kDeclinesAll) return {core::DeviceFault::kUnsupported, "not this shape"};
    core::AttentionJob job = given;
    if (flaw_ == Flaw::kShortMask && job.positions.begin > 256) {
      job.positions = {job.positions.begin - 1, job.positions.end - 1};
    }
    const DeviceStatus status = ProcessorAttention::attend(job, queries, out);
    if (flaw_ == Flaw::kOneHeadUnwritten && job.heads == 7)
      std::fill_n(out, job.codec.format.head_size, 0.0F);
    if (flaw_ == Flaw::kOneNan) out[5] = std::nanf("");
    return status;
  }

 private:
  Flaw flaw_;
};

// The report, and then the failure if there was one.
template <typename... Subject>
std::string report_on(Subject&&... subject) {
  tools::SelfTest test;
  test.add(std::forward<Subject>(subject)...);
  std::ostringstream out;
  try {
    test.finish(std::nullopt, out);
  } catch (const tools::Failure& failure) {
    out << failure.what();
  }
  return out.str();
}

bool has(const std::string& report, const char* part) {
  return report.find(part) != std::string::npos;
}

TEST_CASE("the self-test fails a device that is wrong, and says where" *
          doctest::skip(is_quick_run())) {
  const auto report = [](Flaw flaw) {
    return report_on(*device_of([flaw] { return std::make_unique<Flawed>(flaw); }));
  };
  CHECK_FALSE(has(report(Flaw::kNone), "the self-test failed"));
  for (const auto& [flaw, line] : {std::pair{Flaw::kWrongRow, "FAILED  attention: k4v4"},
                                   {Flaw::kShortMask, "FAILED  attention: k3v3"},
                                   {Flaw::kOneHeadUnwritten, "FAILED  attention: k5v3"},
                                   {Flaw::kOneNan, "FAILED  forward pass"},
                                   {Flaw::kTimeout, "it took too long"},
                                   {Flaw::kDeclinesAll, "FAILED, 0 of"}}) {
    const std::string text = report(flaw);
    INFO(text);
    CHECK(has(text, line));
    CHECK(text.ends_with("the self-test failed on processor"));
  }
}

TEST_CASE("the self-test fails a CPU backend for one wrong bit" * doctest::skip(is_quick_run())) {
  const core::Backend& best = *core::find_backend("auto");
  CHECK_FALSE(has(report_on("best", best), "FAILED"));

  core::Backend wrong = best;
  wrong.kernels.multiply = [](const core::Matrix& matrix, core::Range panels,
                              const core::Activations& input, float* out) {
    core::find_backend("auto")->multiply(matrix, panels, input, out);
    if (matrix.rows == ModelSpec{}.shape.vocabulary) out[0] = std::nextafter(out[0], 1e9F);
  };
  const std::string text = report_on("wrong", wrong);
  CHECK(has(text, "FAILED  forward pass"));
  CHECK_FALSE(has(text, "FAILED  attention"));
  CHECK(text.ends_with("the self-test failed on wrong"));
}

}  // namespace
}  // namespace thimble::testing
