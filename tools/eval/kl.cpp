#include "tools/eval/kl.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "backends/widened.hpp"
#include "runtime/model/model.hpp"
#include "tools/eval/recall.hpp"
#include "tools/util/parallel.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

constexpr size_t kPiece = 256;
using Piece = std::array<float, kPiece>;

// In pairs, which vectorises and loses little.
double sum_of(Piece& piece) {
#pragma GCC unroll 8
  for (size_t half = kPiece / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) piece[i] += piece[half + i];
  }
  return static_cast<double>(piece[0]);
}

// Integers of the same order as the floats, since only those are compared in vectors.
float largest_of(std::span<const float> values) {
  const auto ordered = [](int32_t bits) { return bits < 0 ? bits ^ INT32_MAX : bits; };
  int32_t largest = INT32_MIN;
  for (const float value : values)
    largest = std::max(largest, ordered(std::bit_cast<int32_t>(value)));
  return std::bit_cast<float>(ordered(largest));
}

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

// Of the tokens that the second halves of the chunks predict.
double predicted_bytes(const HostedModel& model, std::span<const std::vector<Token>> chunks) {
  size_t bytes = 0;
  for (const std::span<const Token> chunk : chunks) {
    for (const Token token : chunk.subspan(chunk.size() / 2 + 1)) {
      bytes += model.inside().vocabulary.spelling(token).size();
    }
  }
  return static_cast<double>(bytes);
}

}  // namespace

RowComparison compare_logits(std::span<const float> reference, std::span<const float> logits,
                             Token next) {
  static const core::Backend& backend = *core::find_backend("auto");
  return core::widened(backend, [=] {
    const float reference_top = largest_of(reference);
    const float top = largest_of(logits);
    double reference_sum = 0;
    double sum = 0;
    double weighted_gap = 0;
    // A row is taken in pieces, so that the work is vectorised and only the sums are in double.
    for (size_t first = 0; first < logits.size(); first += kPiece) {
      const size_t count = std::min(kPiece, logits.size() - first);
      Piece p{};
      Piece q{};
      Piece gap{};
      for (size_t i = 0; i < count; ++i) {
        const float a = reference[first + i] - reference_top;
        const float b = logits[first + i] - top;
        p[i] = core::exp2(a * core::kLog2E);
        q[i] = core::exp2(b * core::kLog2E);
        gap[i] = p[i] * (a - b);
      }
      reference_sum += sum_of(p);
      sum += sum_of(q);
      weighted_gap += sum_of(gap);
    }
    const auto top_place = static_cast<size_t>(std::ranges::find(logits, top) - logits.begin());
    return RowComparison{
        weighted_gap / reference_sum + std::log(sum / reference_sum),
        std::log(reference_sum) - static_cast<double>(reference[next] - reference_top),
        std::log(sum) - static_cast<double>(logits[next] - top),
        top_place < logits.size() && reference[top_place] == reference_top};
  });
}

double cost_of_kl(size_t tokens, size_t settings) {
  return 2.7 * static_cast<double>(tokens * (settings + 1));
}

std::vector<KlResult> measure_kl(const HostedModel& model, Options options,
                                 std::span<const KvSetting> settings,
                                 std::span<const std::vector<Token>> chunks,
                                 const HostedModel* reference_model) {
  const size_t vocabulary = model.info().vocabulary;
  const core::Tasks tasks = tasks_of(options);
  options.context = static_cast<uint32_t>(chunks[0].size());
  options.checkpoints = THIMBLE_NO_CHECKPOINTS;
  const KvSetting f16{"f16", ""};
  Options yardstick = f16.applied_to(options);
  yardstick.device = nullptr;
  Contender reference(reference_model != nullptr ? *reference_model : model, yardstick);
  std::vector<Contender> contenders;
  contenders.reserve(settings.size());
  for (const KvSetting& setting : settings)
    contenders.emplace_back(model, setting.applied_to(options));

  const size_t size = chunks[0].size();
  Progress progress("measuring KL", 2 * chunks.size() * (size - 1),
                    cost_of_kl(chunks.size() * size, settings.size()));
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
  for (size_t i = 0; i < settings.size(); ++i) {
    KlResult& result = results.emplace_back(summarise(settings[i], contenders[i]));
    const double bits = std::log2(result.ppl) * static_cast<double>(result.positions);
    result.bits_per_byte = bits / std::max(predicted_bytes(model, chunks), 1.0);
  }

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
