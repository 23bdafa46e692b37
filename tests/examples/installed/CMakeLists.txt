# The example against an installed Thimble.
cmake_minimum_required(VERSION 3.22)
project(answer C)

find_package(thimble 0.1 REQUIRED)
add_executable(answer ../answer.c)
target_link_libraries(answer PRIVATE thimble::thimble)

add_executable(answer_shared ../answer.c)
target_link_libraries(answer_shared PRIVATE thimble::shared)

add_executable(hosted ../hosted.c)
target_link_libraries(hosted PRIVATE thimble::hosted)
