# NEVER RUN with Zephyr, only with the stand-in of tests/devices/stand_ins.
if(NOT CONFIG_THIMBLE)
  return()
endif()
include(${CMAKE_CURRENT_LIST_DIR}/../tools/bundle/sdk.cmake)
set(bundle ${CMAKE_CURRENT_BINARY_DIR}/bundle)
thimble_make_bundle(${PYTHON_EXECUTABLE} ${bundle} sources)

zephyr_library_named(thimble)
zephyr_library_sources(${sources})
zephyr_include_directories(${bundle})
