// From what calibration saw of each channel to the gains, bands and sensitivities of a model file.
#pragma once

#include <span>

#include "runtime/model/schema.hpp"

namespace thimble::tools {

// Of one side of one KV head. The two channels of a RoPE pair have the same figures.
struct ChannelFigures {
  std::vector<double> spread;    // the mean square about the centre
  std::vector<double> use;       // that of the queries, or of the output matrix's columns
  std::vector<double> far_harm;  // these two as in LayerHarm
  std::vector<double> all_harm;
  double score_variance = 0;  // that the keys' spread gives a query's scores; 0 for values
};

// Each of these three fills in the part of `out` that belongs to the head.
void fit_gains(const ChannelFigures& figures, uint32_t head, schema::ConditioningT& out);
void fit_bands(const ChannelFigures& figures, uint32_t head, schema::ConditioningT& out);
// With the gains that `out` has.
void add_sensitivity(const ChannelFigures& figures, uint32_t head, schema::ConditioningT& out);

// Gives a side band tables that change nothing, and so their room in the file.
void add_plain_bands(uint32_t head_size, schema::ConditioningT& out);

}  // namespace thimble::tools
