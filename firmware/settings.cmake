# The settings that every image has, and checks for those of each.
set(THIMBLE_IMAGE_FLASH "" CACHE STRING "The part's flash, such as 64M: code and files must fit in it")
set(THIMBLE_IMAGE_RAM "" CACHE STRING "The part's RAM, such as 512K")
set(THIMBLE_IMAGE_WATCHDOG_MS "" CACHE STRING "The watchdog's timeout, or 0 for none. Default: 10000")
set(THIMBLE_COMMAND ${PROJECT_SOURCE_DIR}/build/bin/thimble CACHE FILEPATH "The host's thimble")

# Leaves the command's result in `json`.
function(run_host_thimble)
  execute_process(COMMAND ${THIMBLE_COMMAND} ${ARGN} --json
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE output RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "The image cannot be made: `thimble ${ARGV0}` failed, as it says above.")
  endif()
  set(json "${output}" PARENT_SCOPE)
endfunction()

# Gives an empty setting its default, and stops unless it is then a whole number in the range.
function(thimble_number_setting setting default least most)
  if("${${setting}}" STREQUAL "")
    set(${setting} ${default} PARENT_SCOPE)
  elseif(NOT ${setting} MATCHES "^(0|[1-9][0-9]*)$" OR ${setting} LESS least OR ${setting} GREATER most)
    message(FATAL_ERROR "${setting} is '${${setting}}', and must be a number from ${least} to ${most}.")
  endif()
endfunction()

# Sets `bytes` from a size such as 512K or 1.5MiB, in powers of 1,024. An empty one stays empty.
function(thimble_size_setting setting bytes)
  string(TOUPPER "${${setting}}" size)
  if(size STREQUAL "")
    set(${bytes} "" PARENT_SCOPE)
    return()
  endif()
  if(NOT size MATCHES "^([0-9]+)(\\.([0-9]+))? ?(([KMG])I?)?B?$")
    message(FATAL_ERROR "${setting} is '${${setting}}', and must be a size such as 512K or 64M.")
  endif()
  string(SUBSTRING "${CMAKE_MATCH_3}000" 0 3 thousandths)
  set(unit_bits 0)
  if(CMAKE_MATCH_5)
    string(FIND " KMG" ${CMAKE_MATCH_5} power)
    math(EXPR unit_bits "10 * ${power}")
  endif()
  math(EXPR value "(${CMAKE_MATCH_1}${thousandths} << ${unit_bits}) / 1000")
  set(${bytes} ${value} PARENT_SCOPE)
endfunction()

thimble_size_setting(THIMBLE_IMAGE_FLASH flash_bytes)
thimble_size_setting(THIMBLE_IMAGE_RAM ram_bytes)
thimble_number_setting(THIMBLE_IMAGE_WATCHDOG_MS 10000 0 120000)
