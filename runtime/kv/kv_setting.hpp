// Reads a KV setting such as "auto", "k5v3" or "3.5", and its overrides for single layers.
#pragma once

#include <string_view>

#include "runtime/kv/kv_widths.hpp"

namespace thimble::core {

Status parse_kv_setting(const Model& model, std::string_view setting, std::string_view overrides,
                        KvWidths& widths);

}  // namespace thimble::core
