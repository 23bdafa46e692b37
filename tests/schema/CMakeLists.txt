thimble_test(constraint constraint_test.cpp mask_test.cpp schema_test.cpp)
target_link_libraries(constraint_tests PRIVATE thimble_schema)

add_executable(grammar_probe grammar_probe.cpp)
target_link_libraries(grammar_probe PRIVATE thimble_schema)

add_library(kill_while_saving MODULE ../tools/kill_while_saving.cpp)
set_target_properties(kill_while_saving PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
