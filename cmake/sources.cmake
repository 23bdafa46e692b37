# The sources of the core, from the root of the project. tools/bundle.py reads them too.

set(portable_sources
  codecs/checksum.cpp
  codecs/kv_tile.cpp
  codecs/weights.cpp
  backends/head_codec.cpp
  backends/known_answer.cpp
  backends/micro/attend.cpp
  backends/micro/helium.cpp
  backends/micro/multiply.cpp
  backends/micro/words.cpp
  backends/scalar/attend.cpp
  backends/scalar/encode.cpp
  backends/scalar/multiply.cpp
  backends/scalar/recurrent.cpp
  runtime/api/calls.cpp
  runtime/api/encoder.cpp
  runtime/api/model.cpp
  runtime/api/prefix.cpp
  runtime/api/search.cpp
  runtime/api/session.cpp
  runtime/api/tokenize.cpp
  runtime/base/container.cpp
  runtime/base/file_changes.cpp
  runtime/base/json.cpp
  runtime/base/pace.cpp
  runtime/base/status.cpp
  runtime/chat/calls.cpp
  runtime/chat/chat.cpp
  runtime/chat/declarations.cpp
  runtime/chat/prompt_writer.cpp
  runtime/chat/value_writer.cpp
  runtime/constraint/choices.cpp
  runtime/constraint/lookahead.cpp
  runtime/constraint/mask.cpp
  runtime/constraint/matcher.cpp
  runtime/constraint/table.cpp
  runtime/encoder/checked_file.cpp
  runtime/encoder/encoder.cpp
  runtime/encoder/encoder_pass.cpp
  runtime/encoder/encoder_team.cpp
  runtime/encoder/pieces.cpp
  runtime/forward/attention.cpp
  runtime/forward/attention_layer.cpp
  runtime/forward/device.cpp
  runtime/forward/device_decoder.cpp
  runtime/forward/feed_forward.cpp
  runtime/forward/forward.cpp
  runtime/forward/per_layer.cpp
  runtime/forward/products.cpp
  runtime/forward/recurrent.cpp
  runtime/forward/residual.cpp
  runtime/forward/small_heads.cpp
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
  runtime/model/chat_format.cpp
  runtime/model/model.cpp
  runtime/model/named_formats.cpp
  runtime/model/shape.cpp
  runtime/model/stored_matrix.cpp
  runtime/model/tool_format.cpp
  runtime/model/vocabulary.cpp
  runtime/prefix/attach.cpp
  runtime/prefix/flash_storage.cpp
  runtime/prefix/pinned_text.cpp
  runtime/prefix/prefix_file.cpp
  runtime/prefix/prefix_saver.cpp
  runtime/reply/call_reader.cpp
  runtime/reply/json_output.cpp
  runtime/reply/reply_reader.cpp
  runtime/reply/value_reader.cpp
  runtime/reply/whole_call.cpp
  runtime/search/index.cpp
  runtime/search/searcher.cpp
  runtime/search/stored_vectors.cpp
  runtime/search/words.cpp
  runtime/session/ballot.cpp
  runtime/session/drafter.cpp
  runtime/session/logprobs.cpp
  runtime/session/loop_watch.cpp
  runtime/session/plan.cpp
  runtime/session/pool.cpp
  runtime/session/reply.cpp
  runtime/session/sampler.cpp
  runtime/session/saved_reply.cpp
  runtime/session/session.cpp
  runtime/session/session_choices.cpp
  runtime/session/session_reply.cpp
  runtime/session/session_resume.cpp
  runtime/session/session_step.cpp
  runtime/session/settings.cpp
  runtime/session/step.cpp
  runtime/session/step_work.cpp
  runtime/text/bpe.cpp
  runtime/text/nfc.cpp
  runtime/text/reply_stream.cpp
  runtime/text/split.cpp
  runtime/text/tokenizer.cpp)

# The table of backends, which probes the processor.
set(probe_sources backends/backend.cpp)

# Each set's first file compiles the float kernels of backends/vector, and the others are its integer
# products.
set(instruction_sets avx2 avx512 simd128)
foreach(name ${instruction_sets})
  set(${name}_sources
    backends/${name}/${name}.cpp backends/${name}/attend_codes.cpp backends/${name}/multiply.cpp)
endforeach()

# Where each set can be compiled, in the words of backends/target.hpp.
set(avx2_condition THIMBLE_X86_BACKENDS)
set(avx512_condition THIMBLE_X86_BACKENDS)
set(simd128_condition "THIMBLE_X86_BACKENDS || THIMBLE_NEON_BACKEND")
