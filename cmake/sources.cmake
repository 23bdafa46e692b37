# The sources of the core, from the root of the project.

set(portable_sources
  codecs/checksum.cpp
  codecs/kv_tile.cpp
  codecs/weights.cpp
  backends/head_codec.cpp
  backends/known_answer.cpp
  backends/scalar/attend.cpp
  backends/scalar/encode.cpp
  backends/scalar/multiply.cpp
  backends/scalar/recurrent.cpp
  runtime/api/model.cpp
  runtime/api/prefix.cpp
  runtime/api/session.cpp
  runtime/base/container.cpp
  runtime/base/file_changes.cpp
  runtime/base/status.cpp
  runtime/constraint/choices.cpp
  runtime/constraint/matcher.cpp
  runtime/constraint/table.cpp
  runtime/forward/attention.cpp
  runtime/forward/attention_layer.cpp
  runtime/forward/device.cpp
  runtime/forward/device_decoder.cpp
  runtime/forward/feed_forward.cpp
  runtime/forward/forward.cpp
  runtime/forward/products.cpp
  runtime/forward/recurrent.cpp
  runtime/forward/residual.cpp
  runtime/kv/block.cpp
  runtime/kv/block_cache.cpp
  runtime/kv/chain.cpp
  runtime/kv/file_blocks.cpp
  runtime/kv/kv_quality.cpp
  runtime/kv/kv_setting.cpp
  runtime/kv/kv_widths.cpp
  runtime/kv/model_check.cpp
  runtime/kv/pinning.cpp
  runtime/kv/reuse.cpp
  runtime/kv/slots.cpp
  runtime/kv/state_layout.cpp
  runtime/model/model.cpp
  runtime/model/shape.cpp
  runtime/model/vocabulary.cpp
  runtime/prefix/attach.cpp
  runtime/prefix/flash_storage.cpp
  runtime/prefix/pinned_text.cpp
  runtime/prefix/prefix_file.cpp
  runtime/prefix/prefix_saver.cpp
  runtime/session/drafter.cpp
  runtime/session/plan.cpp
  runtime/session/pool.cpp
  runtime/session/reply.cpp
  runtime/session/sampler.cpp
  runtime/session/session.cpp
  runtime/session/session_reply.cpp
  runtime/session/session_step.cpp
  runtime/session/settings.cpp
  runtime/session/step.cpp
  runtime/text/bpe.cpp
  runtime/text/chat.cpp
  runtime/text/nfc.cpp
  runtime/text/reply_stream.cpp
  runtime/text/split.cpp
  runtime/text/tokenizer.cpp)

# Each set's first file compiles the float kernels of backends/vector, and the others are its integer
# products.
foreach(name avx2 avx512 simd128)
  set(${name}_sources
    backends/${name}/${name}.cpp backends/${name}/attend_codes.cpp backends/${name}/multiply.cpp)
endforeach()
