// What lies behind thimble_hosted.h's handle.
#pragma once

#include <memory>

#include "tools/encoder/hosted_encoder.hpp"
#include "tools/util/hosted.hpp"

// One of the two is null.
struct thimble_hosted {
  std::unique_ptr<thimble::tools::HostedModel> model;
  std::unique_ptr<thimble::tools::HostedEncoder> encoder;
};
