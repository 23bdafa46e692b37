thimble_test(hosted library_test.cpp linking_test.cpp)
target_link_libraries(hosted_tests PRIVATE thimble_hosted_static)

if(TARGET thimble_hosted)
  add_executable(hosted_example ../examples/hosted.c)
  target_link_libraries(hosted_example PRIVATE thimble::hosted)
endif()
