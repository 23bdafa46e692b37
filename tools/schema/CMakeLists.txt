add_library(thimble_schema STATIC automaton.cpp json_syntax.cpp schema.cpp subsets.cpp
  ../util/url.cpp)
target_link_libraries(thimble_schema PUBLIC thimble_tools PRIVATE CURL::libcurl)
target_compile_options(thimble_schema PRIVATE $<$<CONFIG:Release>:-O1>)
