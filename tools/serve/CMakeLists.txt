# Puts the page into the binary, as the rows of kPageFiles.
function(add_page_files pattern type)
  file(GLOB names CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/page page/${pattern})
  foreach(name IN LISTS names)
    file(READ page/${name} text)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
    string(REPLACE "/kiosk.html" "/" path "/${name}")
    string(APPEND page_files "{\"${path}\", \"${type}\", R\"page(${text})page\"},\n")
  endforeach()
  set(page_files "${page_files}" PARENT_SCOPE)
endfunction()

add_page_files(kiosk.html text/html)
add_page_files(*.css text/css)
add_page_files(*.js text/javascript)
file(READ page/languages.json page_languages)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/languages.json)
configure_file(page.cpp.in ${PROJECT_BINARY_DIR}/generated/page.cpp @ONLY)

add_library(thimble_serve STATIC
  ${PROJECT_BINARY_DIR}/generated/page.cpp
  access.cpp
  chat_request.cpp
  chat_responder.cpp
  constraint_fields.cpp
  document_reply.cpp
  embeddings.cpp
  errands.cpp
  http_server.cpp
  json_response.cpp
  keeper.cpp
  logprobs.cpp
  metrics.cpp
  page_settings.cpp
  parameters.cpp
  request.cpp
  responder.cpp
  responses_request.cpp
  responses_responder.cpp
  runtime_errors.cpp
  sampling_fields.cpp
  scheduler.cpp
  service.cpp
  tables.cpp
  task.cpp
  transcript.cpp)
find_package(Threads REQUIRED)
target_link_libraries(thimble_serve PUBLIC thimble_index thimble_schema PRIVATE OpenSSL::Crypto Threads::Threads)
target_compile_options(thimble_serve PRIVATE $<$<CONFIG:Release>:-O1>)

target_sources(thimble_command PRIVATE ../cli/serve_command.cpp heap.cpp)
target_link_libraries(thimble_command PRIVATE thimble_serve)
if(NOT THIMBLE_SANITIZE)
  set_property(SOURCE heap.cpp TARGET_DIRECTORY thimble_command
    PROPERTY COMPILE_DEFINITIONS THIMBLE_HAS_MIMALLOC)
endif()

include(GNUInstallDirs)
install(FILES thimble.service DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
