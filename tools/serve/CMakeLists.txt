foreach(kind html css js)
  file(READ page/kiosk.${kind} page_${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/kiosk.${kind})
endforeach()
configure_file(page.cpp.in ${PROJECT_BINARY_DIR}/generated/page.cpp @ONLY)

add_library(thimble_serve STATIC
  ${PROJECT_BINARY_DIR}/generated/page.cpp
  access.cpp
  http_server.cpp
  keeper.cpp
  metrics.cpp
  reply_format.cpp
  reply_parser.cpp
  request.cpp
  responder.cpp
  scheduler.cpp
  service.cpp)
find_package(Threads REQUIRED)
target_link_libraries(thimble_serve PUBLIC thimble_schema PRIVATE OpenSSL::Crypto Threads::Threads)
target_compile_options(thimble_serve PRIVATE $<$<CONFIG:Release>:-O1>)

target_sources(thimble_command PRIVATE ../cli/serve_command.cpp heap.cpp)
target_link_libraries(thimble_command PRIVATE thimble_serve)
if(NOT THIMBLE_SANITIZE)
  set_property(SOURCE heap.cpp TARGET_DIRECTORY thimble_command
    PROPERTY COMPILE_DEFINITIONS THIMBLE_HAS_MIMALLOC)
endif()

include(GNUInstallDirs)
install(FILES thimble.service DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
