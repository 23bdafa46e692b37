set(core ${PROJECT_SOURCE_DIR}/backends/xdna/array/core.cpp)
add_library(xdna_simulator STATIC column.cpp firmware.cpp memory.cpp simulator.cpp ${core})
target_link_libraries(xdna_simulator PUBLIC thimble thimble_internal)
thimble_join_by_folder(xdna_simulator)
# For the stand-in for aie_api.
target_include_directories(xdna_simulator PRIVATE .)
# A real model runs through these two.
set_source_files_properties(column.cpp memory.cpp PROPERTIES COMPILE_OPTIONS ${simulator_optimisation})

thimble_test(xdna attention_test.cpp driver_test.cpp rig.cpp)
target_link_libraries(xdna_tests PRIVATE xdna_simulator)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  target_sources(xdna_tests PRIVATE linux_test.cpp)
endif()
