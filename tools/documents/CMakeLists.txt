thimble_find_header(THIMBLE_MD4C_DIR md4c-html.h "libmd4c-dev and libmd4c-html0-dev")
thimble_find_header(THIMBLE_GUMBO_DIR gumbo.h libgumbo-dev)
thimble_find_header(THIMBLE_CLD2_DIR cld2/public/compact_lang_det.h libcld2-dev)
find_library(THIMBLE_MD4C_HTML md4c-html REQUIRED)
find_library(THIMBLE_GUMBO gumbo REQUIRED)
find_library(THIMBLE_CLD2 cld2 REQUIRED)

add_library(thimble_documents STATIC
  characters.cpp
  csv.cpp
  cutting.cpp
  html.cpp
  html_content.cpp
  html_tags.cpp
  html_tree.cpp
  language.cpp
  markdown.cpp
  pages.cpp
  passages.cpp
  pieces.cpp
  plain_text.cpp
  sections.cpp
  sentences.cpp
  sources.cpp
  tables.cpp
  wrapping.cpp)
target_link_libraries(thimble_documents PUBLIC thimble_tools
  PRIVATE ${THIMBLE_MD4C_HTML} ${THIMBLE_GUMBO} ${THIMBLE_CLD2} ${THIMBLE_UTF8PROC})
target_include_directories(thimble_documents SYSTEM
  PRIVATE ${THIMBLE_MD4C_DIR} ${THIMBLE_GUMBO_DIR} ${THIMBLE_CLD2_DIR} ${THIMBLE_UTF8PROC_DIR})
target_compile_options(thimble_documents PRIVATE $<$<CONFIG:Release>:-O1>)
thimble_join_by_folder(thimble_documents)
