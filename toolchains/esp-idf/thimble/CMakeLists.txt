# Thimble as a component of ESP-IDF, which names it after this folder.
# NEVER RUN with ESP-IDF, only with the stand-in of tests/devices/stand_ins.

# ESP-IDF first reads this file as a script, only to learn what the component requires.
if(NOT CMAKE_BUILD_EARLY_EXPANSION)
  # A project may have a link to this folder among its components.
  file(REAL_PATH ${CMAKE_CURRENT_LIST_DIR} here)
  include(${here}/../../../tools/bundle/sdk.cmake)
  idf_build_get_property(python PYTHON)
  set(bundle ${CMAKE_CURRENT_BINARY_DIR}/bundle)
  thimble_make_bundle(${python} ${bundle} sources)
endif()
idf_component_register(SRCS ${sources} INCLUDE_DIRS ${bundle})
