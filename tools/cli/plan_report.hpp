// A plan's memory and quality: for people, as JSON, and as a C header.
#pragma once

#include "tools/cli/setup.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

// As a pool does when it is made.
void warn_of_harm(const Plan& plan);

void print_plan(const Setup& setup, const Plan& plan);
json::object plan_json(const Setup& setup, const Plan& plan);
void write_header(const Path& path, const Setup& setup, const Plan& plan);

// What `pack` says of the file that it has made.
void print_packed(const HostedModel& model, const Options& options, bool as_json);

}  // namespace thimble::tools
