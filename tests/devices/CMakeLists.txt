# What the tests in this folder run under an emulator. It needs only the library.
if(NOT THIMBLE_POSIX OR THIMBLE_FUZZ)
  return()
endif()
add_compile_options($<$<CONFIG:Release>:-O1>)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE thimble::thimble)

add_executable(bundle_bits bundle_bits.c)
target_link_libraries(bundle_bits PRIVATE thimble::thimble)

add_executable(search_bits search_bits.c)
target_link_libraries(search_bits PRIVATE thimble::thimble)

if(TARGET thimble_command)
  set(schema [[{"properties": {"room": {"enum": ["hall", "cellar"]}}, "required": ["room"]}]])
  string(REPLACE "\"" "\\\"" quoted "${schema}")
  file(CONFIGURE OUTPUT light_schema.h CONTENT "#define LIGHT_SCHEMA \"@quoted@\"\n" @ONLY)
  add_custom_command(OUTPUT light.h DEPENDS thimble_command VERBATIM
    COMMAND thimble_command grammar --arguments --json-schema ${schema} --name light -o light.h)
  add_executable(call_bits call_bits.c light.h)
  target_include_directories(call_bits SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(call_bits PRIVATE thimble::thimble)
endif()

add_executable(kernel_tests kernel_edges_test.cpp)
add_test(NAME kernels COMMAND kernel_tests)
if(TARGET test_main)
  target_link_libraries(kernel_tests PRIVATE test_main)
  return()
endif()

thimble_find_header(THIMBLE_DOCTEST_DIR doctest/doctest.h doctest-dev)
thimble_borrow_header(${THIMBLE_DOCTEST_DIR} doctest)
target_sources(kernel_tests PRIVATE ../main.cpp ../support/doctest.cpp ../backends/kernels_test.cpp)
target_link_libraries(kernel_tests PRIVATE thimble::thimble thimble_internal)
target_compile_definitions(kernel_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
set_source_files_properties(../support/doctest.cpp PROPERTIES COMPILE_OPTIONS -O0)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL armv7l)
  add_library(claim_sdot OBJECT claim_sdot.c)
  target_link_options(claim_sdot INTERFACE LINKER:--wrap=getauxval)
  target_link_libraries(generate PRIVATE claim_sdot)
  target_link_libraries(search_bits PRIVATE claim_sdot)
  target_link_libraries(kernel_tests PRIVATE claim_sdot)
endif()
