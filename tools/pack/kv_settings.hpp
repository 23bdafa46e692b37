// Measures the usual KV settings of a calibrated model, and chooses what "auto" stands for.
#pragma once

#include <set>
#include <span>
#include <vector>

#include "runtime/kv/kv_quality.hpp"
#include "tools/eval/kl.hpp"
#include "tools/pack/model_writer.hpp"

namespace thimble::tools {

// The budgets that "auto" may stand for, in tenths of a bit: finer steps would be lost in the noise
// of a measurement. The last is 8 bits everywhere.
inline constexpr int kLeastAutoTenths = 25;
inline constexpr int kMostAutoTenths = 83;

std::string budget_name(int tenths);

// Adds band tables to the kinds of layer that hold enough positions for a recent window to pay.
// It has to come before the writer, which sets aside the room for the metadata.
void make_room_for_bands(Draft& draft);

// A quick search measures half as many settings, and looks no lower than small models usually
// allow.
enum class KvSearch : uint8_t { kThorough, kQuick };

// Each figure that it stores is that of the held-out chunk which the setting harms most.
class KvChooser {
 public:
  KvChooser(ModelWriter& writer, Draft& draft, const Options& options,
            std::span<const std::vector<Token>> held_out, KvSearch search);

  // This comes first. From its figures, those of any other setting can be estimated.
  void measure_usual_settings();
  // The fewest bits that measure safe.
  std::string smallest_safe();
  // Makes "auto" stand for a budget in tenths of a bit, or for a width such as "tq5".
  void set_auto(const std::string& setting);

  // Of all three, in Forecast's unit.
  [[nodiscard]] static double cost(size_t held_out_tokens, KvSearch search);

 private:
  // How much of a held-out text a measurement scores.
  enum class Effort : uint8_t { kShortText, kSecondHalf, kBothHalves };

  void measure(std::initializer_list<const char*> names, Effort effort);
  void store(const core::Model& model, const std::string& setting, const KlResult& result);
  [[nodiscard]] core::KvQuality quality_of(const std::string& setting) const;
  core::KvQuality settled_quality_of(const std::string& setting);
  int least_safe_tenths();

  ModelWriter& writer_;
  Draft& draft_;
  const Options& options_;
  std::span<const std::vector<Token>> held_out_;
  KvSearch search_;
  std::set<std::string> settled_;  // measured well enough to be "auto"
  std::set<std::string> tried_;    // of those, the budgets that are not kept
};

}  // namespace thimble::tools
