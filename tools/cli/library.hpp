// The command's calls of the hosted library. They report to the console, and throw.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/thimble_hosted.h"
#include "tools/encoder/hosted_encoder.hpp"
#include "tools/pack/fit.hpp"

namespace thimble::tools {

std::unique_ptr<HostedModel> open_model(const std::string& name, const std::string& tokenizer,
                                        uint32_t threads, Verify verify,
                                        const std::optional<Fit>& fit);
std::unique_ptr<HostedEncoder> open_encoder(const std::string& name);

void pack_to_file(const std::string& name, const std::string& output, thimble_pack_options options);

}  // namespace thimble::tools
