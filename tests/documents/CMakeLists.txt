thimble_test(documents
  cutting_test.cpp
  formats_test.cpp
  language_test.cpp
  nothing_lost_test.cpp
  sentences_test.cpp
  sources_test.cpp)
target_link_libraries(documents_tests PRIVATE thimble_documents)
