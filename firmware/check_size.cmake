# Run after each link: prints what IMAGE takes, and removes it and fails if that is more than
# FLASH_BYTES or RAM_BYTES. Either may be empty. NM is the toolchain's nm.
execute_process(COMMAND ${NM} ${IMAGE} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
foreach(part code files ram)
  string(REGEX MATCH "([0-9a-f]+) . link_${part}_bytes" line "${symbols}")
  math(EXPR ${part} "0x${CMAKE_MATCH_1}")
endforeach()
math(EXPR flash "${code} + ${files}")
cmake_path(GET IMAGE FILENAME name)
message("${name} takes ${flash} bytes of flash (${code} of code, ${files} of files) and ${ram} of RAM.")

function(check_fits memory taken limit advice)
  if(NOT limit STREQUAL "" AND taken GREATER limit)
    math(EXPR excess "${taken} - ${limit}")
    file(REMOVE ${IMAGE})
    # The space keeps CMake from wrapping the line.
    message(SEND_ERROR " ${name} does not fit in ${limit} bytes of ${memory}: it is ${excess} over.\n ${advice}")
  endif()
endfunction()
check_fits(flash ${flash} "${FLASH_BYTES}" "Pack the model with fewer bits: see `thimble pack --weights`.")
check_fits(RAM ${ram} "${RAM_BYTES}" "Lower the context, the batch or the KV cache's bits: see `thimble plan`.")
