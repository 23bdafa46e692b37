thimble_test(calls json_test.cpp reading_test.cpp sampled_test.cpp tool_models.cpp)
target_link_libraries(calls_tests PRIVATE thimble_schema)
