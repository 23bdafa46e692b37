thimble_find_header(THIMBLE_DOCTEST_DIR doctest/doctest.h doctest-dev)

# Tests spend their time in the library, and optimising them would only slow the build.
add_compile_options(-O0)

add_library(test_support STATIC support/doctest.cpp support/models.cpp support/runs.cpp)
set_source_files_properties(support/doctest.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(test_support PUBLIC thimble_tools)
target_include_directories(test_support SYSTEM PUBLIC ${THIMBLE_DOCTEST_DIR} ${THIMBLE_UTF8PROC_DIR})
target_compile_definitions(test_support
  PUBLIC THIMBLE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures" DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
if(THIMBLE_SANITIZE)
  target_compile_definitions(test_support PUBLIC THIMBLE_SANITIZED)
endif()

# The project's own headers are left out, so that a change to one does not rebuild every test.
target_precompile_headers(test_support PRIVATE
  <algorithm> <cmath> <filesystem> <functional> <iostream> <map> <memory> <optional> <set> <span>
  <sstream> <string> <vector> <model_generated.h> <doctest/doctest.h>)

set(fuzzers encoder_folder_fuzz folder_fuzz gguf_fuzz index_fuzz model_fuzz prefix_fuzz schema_fuzz
  template_fuzz)
if(THIMBLE_FUZZ OR count_edges)
  add_custom_target(fuzzers)
  foreach(name ${fuzzers})
    add_executable(${name} fuzz/${name}.cpp)
    target_link_libraries(${name} PRIVATE test_support thimble_index thimble_schema -fsanitize=fuzzer)
    target_precompile_headers(${name} REUSE_FROM test_support)
    add_dependencies(fuzzers ${name})
  endforeach()
else()
  # Nothing builds this. It tells the linter how to read them.
  list(TRANSFORM fuzzers REPLACE ".+" "fuzz/\\0.cpp")
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${fuzzers})
  target_link_libraries(fuzz_sources PRIVATE test_support)
endif()
if(THIMBLE_FUZZ)
  return()
endif()

add_library(test_main STATIC main.cpp)
target_link_libraries(test_main PUBLIC test_support)

add_custom_target(unit_tests)

function(thimble_test name)
  add_executable(${name}_tests ${ARGN})
  target_link_libraries(${name}_tests PRIVATE test_main)
  target_precompile_headers(${name}_tests REUSE_FROM test_support)
  thimble_join_by_folder(${name}_tests)
  add_dependencies(unit_tests ${name}_tests)
  add_test(NAME ${name} COMMAND ${name}_tests)
  set_tests_properties(${name} PROPERTIES LABELS unit)
endfunction()

# Unlike other tests' code, a simulator's kernels are where the time goes.
set(simulator_optimisation -O2)
if(THIMBLE_SANITIZE)
  set(simulator_optimisation -O1)
endif()
add_subdirectory(metal)
add_subdirectory(xdna)

thimble_test(codecs
  codecs/bands_test.cpp codecs/formats_test.cpp codecs/numeric_test.cpp codecs/turboquant_test.cpp)
thimble_test(backends backends/kernels_test.cpp)
thimble_test(arithmetic runtime/arithmetic_test.cpp runtime/golden_test.cpp runtime/threads_test.cpp)
thimble_test(runtime
  runtime/checked_build_test.cpp
  runtime/draft_test.cpp
  runtime/kv_setting_test.cpp
  runtime/layer_sizes_test.cpp
  runtime/small_heads_test.cpp
  runtime/memory_test.cpp
  runtime/model_file_test.cpp
  runtime/pool_step_test.cpp
  runtime/reference_test.cpp
  runtime/sampler_test.cpp
  runtime/session_test.cpp
  runtime/shared_layers_test.cpp
  runtime/step_work_test.cpp
  runtime/take_back_test.cpp
  runtime/text_test.cpp)
thimble_test(replies
  runtime/loop_test.cpp runtime/probability_test.cpp runtime/saved_reply_test.cpp)
target_link_libraries(replies_tests PRIVATE thimble_schema)
thimble_test(accelerators
  accelerators/seam_test.cpp accelerators/self_test_test.cpp accelerators/simulators_test.cpp
  accelerators/variants_test.cpp)
target_link_libraries(accelerators_tests PRIVATE metal_simulator xdna_simulator)
thimble_test(tools tools/calibrate_test.cpp tools/import_test.cpp tools/processors_test.cpp
  tools/weights_test.cpp)

thimble_test(search
  runtime/encoder_api_test.cpp
  runtime/encoder_test.cpp
  runtime/index_test.cpp
  runtime/no_reranker_test.cpp
  runtime/quotes_test.cpp)
target_link_libraries(search_tests PRIVATE thimble_index)

add_subdirectory(calls)
add_subdirectory(documents)
add_subdirectory(hosted)
add_subdirectory(schema)

add_library(reuse_objects OBJECT runtime/prefix_reuse_test.cpp)
add_library(simulation_objects OBJECT runtime/simulation_test.cpp)
foreach(objects reuse_objects simulation_objects)
  target_link_libraries(${objects} PRIVATE test_support)
  target_precompile_headers(${objects} REUSE_FROM test_support)
endforeach()
thimble_test(simulation $<TARGET_OBJECTS:simulation_objects>)
thimble_test(prefix
  $<TARGET_OBJECTS:reuse_objects>
  runtime/changing_files_test.cpp
  runtime/checkpoint_test.cpp
  runtime/file_storage_test.cpp
  runtime/prefix_damage_test.cpp
  runtime/prefix_save_test.cpp
  runtime/recent_window_test.cpp)
target_link_options(prefix_tests PRIVATE LINKER:--wrap=pwrite64,--wrap=fsync,--wrap=rename)

# Each release's programs, with the headers that they were written against and with today's. The first
# stands for a binary that was built then, so it takes the shared library if there is one.
foreach(program 0.1.0/program 0.2.0/program 0.2.0/search)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/fixtures/releases/${program}.c)
  cmake_path(GET source PARENT_PATH folder)
  string(REPLACE / _ name release/${program})
  add_executable(${name}_current ${source})
  target_link_libraries(${name}_current PRIVATE thimble::thimble)
  add_executable(${name}_frozen ${source})
  target_include_directories(${name}_frozen BEFORE PRIVATE ${folder}/include)
  target_link_libraries(${name}_frozen PRIVATE
    $<IF:$<TARGET_EXISTS:thimble_shared>,thimble_shared,thimble>)
endforeach()

add_executable(render_chats tools/render_chats.cpp)
target_link_libraries(render_chats PRIVATE test_support)
target_precompile_headers(render_chats REUSE_FROM test_support)

# A sanitizer has its own allocator and symbols.
if(THIMBLE_SANITIZE)
  return()
endif()

thimble_test(no_heap runtime/no_heap_test.cpp)
target_link_libraries(no_heap_tests PRIVATE thimble_index)
add_test(NAME core_symbols
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/runtime/core_symbols.sh $<TARGET_FILE:thimble_core>)

# The library has no switch that skips a check. So a copy of one source file, with the check edited
# out, is linked ahead of it, and the tests must then fail.
function(thimble_mutant name objects source from to)
  set(source ${PROJECT_SOURCE_DIR}/${source})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} original)
  string(REPLACE "${from}" "${to}" mutated "${original}")
  if(mutated STREQUAL original)
    message(FATAL_ERROR "the check that ${name} removes is no longer in ${source}")
  endif()
  # The library may have the whole folder in one object, all of which then has to be replaced.
  cmake_path(GET source PARENT_PATH folder)
  file(GLOB others ${folder}/*.cpp)
  list(REMOVE_ITEM others ${source})
  list(TRANSFORM others REPLACE ".+" "#include \"\\0\"\n")
  list(JOIN others "" others)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "@mutated@@others@" @ONLY)
  thimble_test(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp $<TARGET_OBJECTS:${objects}>)
  target_compile_options(${name}_tests PRIVATE -w)
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "(same_bits|equals)\\(.* is NOT correct")
endfunction()

thimble_mutant(fails_without_checksum simulation_objects runtime/kv/block_cache.cpp
  "== claimed.checksum" "|| true")
thimble_mutant(fails_without_parent simulation_objects runtime/kv/block_cache.cpp
  "candidate.parent != place.parent" "false")
thimble_mutant(fails_without_tokens simulation_objects runtime/kv/block_cache.cpp
  "tokens.begin(), tokens.end()).first" "tokens.begin(), tokens.end(), [](Token, Token) { return true; }).first")
thimble_mutant(fails_without_backup simulation_objects runtime/kv/chain.cpp
  "std::swap(state_, backup_);" "")
thimble_mutant(fails_without_row_offsets simulation_objects runtime/forward/residual.cpp
  "run.position + offset" "batch.runs[0].position + row")
thimble_mutant(fails_without_descendants reuse_objects runtime/kv/block_cache.cpp
  "refuse_descendants(claimed);" "")

add_executable(answer examples/answer.c)
target_link_libraries(answer PRIVATE thimble::thimble)
add_executable(call examples/call.c)
target_link_libraries(call PRIVATE thimble_hosted_static)
add_executable(search examples/search.c)
target_link_libraries(search PRIVATE thimble::thimble)
add_executable(real_model_tests runtime/real_model_test.cpp)
target_link_libraries(real_model_tests PRIVATE test_main)
add_executable(real_accelerator_tests accelerators/real_model_test.cpp)
target_link_libraries(real_accelerator_tests PRIVATE test_main metal_simulator xdna_simulator)
target_precompile_headers(real_model_tests REUSE_FROM test_support)
target_precompile_headers(real_accelerator_tests REUSE_FROM test_support)
