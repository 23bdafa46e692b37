thimble_find_header(THIMBLE_BOOST_DIR boost/json/src.hpp "libboost1.81-dev or later")
thimble_find_header(THIMBLE_UTF8PROC_DIR utf8proc.h libutf8proc-dev)
find_library(THIMBLE_UTF8PROC utf8proc REQUIRED)
find_package(Eigen3 QUIET NO_MODULE)
thimble_require(Eigen3_FOUND Eigen libeigen3-dev)
find_package(CURL 7.85 QUIET)
thimble_require(CURL_FOUND "libcurl 7.85" libcurl4-openssl-dev)
find_package(OpenSSL QUIET COMPONENTS Crypto)
thimble_require(OPENSSL_FOUND OpenSSL libssl-dev)

# Under a sanitizer the tools see only tiny models, and are far slower to optimise than to run.
add_compile_options($<$<AND:$<CONFIG:Checked>,$<NOT:$<BOOL:${THIMBLE_FUZZ}>>>:-O0> ${count_edges})

file(READ calibrate/corpus.txt corpus)
file(READ calibrate/held_out.txt held_out)
file(READ calibrate/openings.txt openings)
configure_file(calibrate/corpus.cpp.in ${PROJECT_BINARY_DIR}/generated/corpus.cpp @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  calibrate/corpus.txt calibrate/held_out.txt calibrate/openings.txt)

add_library(thimble_tools STATIC
  ${PROJECT_BINARY_DIR}/generated/corpus.cpp
  calibrate/conditioning.cpp
  calibrate/gains.cpp
  calibrate/harm.cpp
  calibrate/layer_runner.cpp
  calibrate/written_text.cpp
  draft/draft.cpp
  draft/matrices.cpp
  draft/padding.cpp
  draft/per_layer.cpp
  draft/vocabulary.cpp
  encoder/bert.cpp
  encoder/file_image.cpp
  encoder/hosted_encoder.cpp
  encoder/narrowing.cpp
  encoder/normaliser.cpp
  encoder/piece_tables.cpp
  eval/bandwidth.cpp
  eval/kl.cpp
  eval/needle.cpp
  import/chat_amend.cpp
  import/chat_checker.cpp
  import/chat_custom.cpp
  import/chat_markers.cpp
  import/chat_named.cpp
  import/chat_runner.cpp
  import/chat_template.cpp
  import/families.cpp
  import/gguf.cpp
  import/gguf_blocks.cpp
  import/gguf_model.cpp
  import/gguf_tokenizer.cpp
  import/hf_config.cpp
  import/hf_model.cpp
  import/hf_tokenizer.cpp
  import/llama2c_model.cpp
  import/llama2c_tokenizer.cpp
  import/safetensors.cpp
  import/tokenizer_builder.cpp
  import/tools_calls.cpp
  import/tools_documented.cpp
  import/tools_finder.cpp
  import/tools_import.cpp
  import/tools_probes.cpp
  import/unicode_tables.cpp
  jinja/filters.cpp
  jinja/lexer.cpp
  jinja/printing.cpp
  jinja/render.cpp
  jinja/syntax.cpp
  jinja/value.cpp
  pack/calibration_pass.cpp
  pack/fit.cpp
  pack/kv_settings.cpp
  pack/model_writer.cpp
  pack/pack.cpp
  pack/weight_chooser.cpp
  pack/texts.cpp
  pack/weight_setting.cpp
  selftest/attention_case.cpp
  selftest/processor.cpp
  selftest/seeded_model.cpp
  selftest/self_test.cpp
  util/boost_json.cpp
  util/console.cpp
  util/failure.cpp
  util/files.cpp
  util/format.cpp
  util/hosted.cpp
  util/json.cpp
  util/json_parser.cpp
  util/observer.cpp
  util/output.cpp
  util/processors.cpp
  util/progress.cpp
  util/scratch_file.cpp
  weights/allocation.cpp
  weights/candidates.cpp
  weights/covariance.cpp
  weights/rounding.cpp
  weights/trials.cpp)
target_link_libraries(thimble_tools PUBLIC thimble::thimble thimble_internal PRIVATE ${THIMBLE_UTF8PROC})
target_include_directories(thimble_tools SYSTEM PUBLIC ${THIMBLE_BOOST_DIR} PRIVATE ${THIMBLE_UTF8PROC_DIR})
target_link_libraries(thimble_tools PRIVATE Eigen3::Eigen)

if(is_checked_build AND THIMBLE_SANITIZE)
  # Of several copies of an inline function the linker keeps the first, which should be the library's
  # optimised one.
  target_link_options(thimble_tools INTERFACE LINKER:--whole-archive,$<TARGET_FILE:thimble>,--no-whole-archive)
endif()

thimble_join_by_folder(thimble_tools)
# This one is all library code, which takes long enough to be worth a processor.
set_source_files_properties(util/boost_json.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

add_subdirectory(schema)
thimble_join_by_folder(thimble_schema)
include(hosted.cmake)
if(THIMBLE_TOOLS)
  include(command.cmake)
endif()
