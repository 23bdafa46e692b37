add_library(thimble_schema STATIC any_order.cpp automaton.cpp containers.cpp exclusion.cpp formats.cpp
  grammar_writer.cpp json_syntax.cpp keywords.cpp language.cpp numbers.cpp pattern.cpp references.cpp
  regex.cpp schema.cpp shape.cpp shape_finder.cpp subschema.cpp subsets.cpp validity.cpp
  ../util/url.cpp)
target_link_libraries(thimble_schema PUBLIC thimble_tools PRIVATE CURL::libcurl ${THIMBLE_UTF8PROC})
target_include_directories(thimble_schema SYSTEM PRIVATE ${THIMBLE_UTF8PROC_DIR})
target_compile_options(thimble_schema PRIVATE $<$<CONFIG:Release>:-O1>)
