add_library(thimble_index STATIC
  answerer.cpp
  builder.cpp
  embedding.cpp
  encoder_choice.cpp
  fitting.cpp
  follow_up.cpp
  hosted_index.cpp
  quotes.cpp
  scoring.cpp
  terms.cpp
  token_vectors.cpp)
target_link_libraries(thimble_index PUBLIC thimble_documents PRIVATE ${THIMBLE_UTF8PROC})
target_include_directories(thimble_index SYSTEM PRIVATE ${THIMBLE_UTF8PROC_DIR})
target_compile_options(thimble_index PRIVATE $<$<CONFIG:Release>:-O1>)
thimble_join_by_folder(thimble_index)
