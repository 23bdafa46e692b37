#include "tools/eval/kl.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "runtime/base/tasks.hpp"
#include "runtime/model/model.hpp"
#include "tools/eval/recall.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

// One setting's session, and what has been measured of it.
struct Contender {
  Contender(const HostedModel& model, const Options& options)
      : hosted(model, options), logits(size_t{hosted.plan.batch} * model.info().vocabulary) {}

  void start(std::span<const Token> chunk, size_t first_scored) {
    Request request;
    request.no_reuse = true;
    request.logits = logits.data();
    request.logits_rows = hosted.plan.batch;
    request.logits_from = static_cast<uint32_t>(first_scored);
    // The last token is only predicted.
    check(hosted.session.start(chunk.first(chunk.size() - 1), request));
  }

  HostedSession hosted;
  std::vector<float> logits;
  std::vector<RowComparison> rows;
};

KlResult summarise(const KvSetting& setting, Contender& contender) {
  std::vector<RowComparison> rows = std::exchange(contender.rows, {});
  KlResult result{setting, contender.hosted.plan.kv_bits_per_value, rows.size()};
  const auto count = static_cast<double>(rows.size());
  for (const RowComparison& row : rows) {
    result.kl_mean += row.kl;
    result.top1_agreement += row.same_top ? 1 : 0;
    result.ppl += row.loss;
    result.ppl_f16 += row.reference_loss;
  }
  result.kl_mean /= count;
  result.top1_agreement /= count;
  result.ppl = std::exp(result.ppl / count);
  result.ppl_f16 = std::exp(result.ppl_f16 / count);
  std::ranges::sort(rows, {}, &RowComparison::kl);
  result.kl_p99 = rows[core::ceil_div<size_t>(rows.size() * 99, 100) - 1].kl;
  return result;
}

}  // namespace

RowComparison compare_logits(std::span<const float> reference, std::span<const float> logits,
                             Token next) {
  const auto reference_top = std::ranges::max_element(reference);
  const auto top = std::ranges::max_element(logits);
  double reference_sum = 0;
  double sum = 0;
  double weighted_gap = 0;
  // A row is taken in pieces, so that the exponentials are vectorised and only the sums are in
  // double.
  constexpr size_t kPiece = 256;
  for (size_t first = 0; first < logits.size(); first += kPiece) {
    const size_t count = std::min(kPiece, logits.size() - first);
    std::array<float, kPiece> p;
    std::array<float, kPiece> q;
    std::array<float, kPiece> gap;
    for (size_t i = 0; i < count; ++i) {
      const float a = reference[first + i] - *reference_top;
      const float b = logits[first + i] - *top;
      p[i] = core::exp2(a * core::kLog2E);
      q[i] = core::exp2(b * core::kLog2E);
      gap[i] = p[i] * (a - b);
    }
    for (size_t i = 0; i < count; ++i) {
      reference_sum += static_cast<double>(p[i]);
      sum += static_cast<double>(q[i]);
      weighted_gap += static_cast<double>(gap[i]);
    }
  }
  return {weighted_gap / reference_sum + std::log(sum / reference_sum),
          std::log(reference_sum) - static_cast<double>(reference[next] - *reference_top),
          std::log(sum) - static_cast<double>(logits[next] - *top),
          reference_top - reference.begin() == top - logits.begin()};
}

std::vector<KlResult> measure_kl(const HostedModel& model, Options options,
                                 std::span<const KvSetting> settings,
                                 std::span<const std::vector<Token>> chunks) {
  const size_t vocabulary = model.info().vocabulary;
  const core::Tasks tasks{std::max(options.threads, 1U), options.run_tasks, options.run_tasks_user};
  options.context = static_cast<uint32_t>(chunks[0].size());
  options.checkpoints = THIMBLE_NO_CHECKPOINTS;
  const KvSetting f16{"f16", ""};
  Options yardstick = f16.applied_to(options);
  yardstick.device = nullptr;
  Contender reference(model, yardstick);
  std::vector<Contender> contenders;
  contenders.reserve(settings.size());
  for (const KvSetting& setting : settings)
    contenders.emplace_back(model, setting.applied_to(options));

  const size_t size = chunks[0].size();
  Progress progress("measuring KL", 2 * chunks.size() * (size - 1));
  const auto score = [&](const std::vector<Token>& chunk, size_t first_scored) {
    reference.start(chunk, first_scored);
    for (Contender& contender : contenders) contender.start(chunk, first_scored);
    for (Step step; step.stop == THIMBLE_STOP_NONE;) {
      const uint32_t before = step.position;
      check(reference.hosted.session.step(step));
      for (Contender& contender : contenders) {
        check(contender.hosted.session.step(step));
        const size_t first = contender.rows.size();
        contender.rows.resize(first + step.logits_count);
        tasks.run(step.logits_count, [&](uint32_t row, uint32_t) {
          contender.rows[first + row] =
              compare_logits(std::span(reference.logits).subspan(row * vocabulary, vocabulary),
                             std::span(contender.logits).subspan(row * vocabulary, vocabulary),
                             chunk[step.logits_position + row + 1]);
        });
      }
      progress.add(step.position - before);
    }
  };

  for (const std::vector<Token>& chunk : chunks) score(chunk, size / 2);
  std::vector<KlResult> results;
  results.reserve(settings.size());
  for (size_t i = 0; i < settings.size(); ++i)
    results.push_back(summarise(settings[i], contenders[i]));

  for (size_t index = 0; index < chunks.size(); ++index) {
    score(recall_chunk(model.inside(), chunks[index], index),
          std::min(size / 2 + kUnscoredRecallTokens, size - 2));
  }
  for (size_t i = 0; i < settings.size(); ++i)
    results[i].recall_kl = summarise(settings[i], contenders[i]).kl_mean;
  return results;
}

std::vector<Token> cut_chunk(const HostedModel& model, std::span<const Token> tokens, size_t first,
                             size_t size) {
  const auto part = tokens.subspan(first, size);
  std::vector<Token> chunk(part.begin(), part.end());
  if (const Token bos = model.inside().vocabulary.bos; bos != core::kNoToken) chunk[0] = bos;
  return chunk;
}

}  // namespace thimble::tools
