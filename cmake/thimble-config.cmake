# thimble::thimble is the static library. thimble::shared is there if the target has shared ones, and
# thimble::hosted if the hosted library was built too.
include(${CMAKE_CURRENT_LIST_DIR}/thimble-targets.cmake)
