// The hosted library: opening a model by name.
#include "tools/hosted/boundary.hpp"
#include "tools/hosted/opened.hpp"
#include "tools/hub/resolve.hpp"

namespace thimble::tools {
namespace {

thimble_hosted open_named(const std::string& name, const thimble_open_options& options) {
  if (options.kind < THIMBLE_KIND_ANY || options.kind > THIMBLE_KIND_ENCODER) {
    throw UsageError(join("there is no kind of model ", options.kind));
  }
  const Path tokenizer = options.tokenizer != nullptr ? options.tokenizer : "";
  if (options.kind == THIMBLE_KIND_ENCODER ||
      (options.kind == THIMBLE_KIND_ANY && tokenizer.empty() && is_encoder(name))) {
    return {.encoder = open_packed_encoder(name)};
  }
  std::optional<Fit> fit;
  if (options.fit_bytes != 0) fit = {options.fit_bytes, options.fit_context};
  const Verify verify = options.skip_weights ? Verify::kMetadata : Verify::kAll;
  return {.model =
              open_packed_model(name, tokenizer, threads_or_default(options.threads), verify, fit)};
}

}  // namespace
}  // namespace thimble::tools

using namespace thimble::tools;  // NOLINT(google-build-using-namespace)

thimble_status thimble_hosted_open(const char* name, const thimble_open_options* options,
                                   thimble_hosted** hosted, const thimble_failure** failure) {
  return run_call(failure, [&] {
    check(thimble::core::require(hosted));
    *hosted = nullptr;
    const auto given = read_or_default(options);
    const Observing observing(read_or_default(given.observer));
    *hosted = new thimble_hosted(open_named(required_name(name, "the model's name"), given));
  });
}

const thimble_model* thimble_hosted_model(const thimble_hosted* hosted) {
  return hosted != nullptr && hosted->model ? hosted->model->api().get() : nullptr;
}

const thimble_encoder* thimble_hosted_encoder(const thimble_hosted* hosted) {
  return hosted != nullptr && hosted->encoder ? hosted->encoder->get() : nullptr;
}

const char* thimble_hosted_path(const thimble_hosted* hosted) {
  if (hosted == nullptr) return nullptr;
  return (hosted->model ? hosted->model->name() : hosted->encoder->name()).c_str();
}

void thimble_hosted_close(thimble_hosted* hosted) { delete hosted; }
