# The images for THIMBLE_BOARD: bring_up.elf; given THIMBLE_IMAGE_MODEL, assistant.elf; and given
# THIMBLE_IMAGE_DOCUMENTS, manual.elf.
set(THIMBLE_IMAGE_DOCUMENTS "" CACHE STRING "The manual's files and folders, or its index")
set(THIMBLE_IMAGE_MODEL "" CACHE STRING "The assistant's model, as the command takes it")

set(board ${CMAKE_CURRENT_SOURCE_DIR}/boards/${THIMBLE_BOARD})
if(NOT EXISTS ${board}/board.cmake)
  message(FATAL_ERROR "There is no board named ${THIMBLE_BOARD} in firmware/boards.")
endif()
if(NOT CMAKE_SYSTEM_NAME STREQUAL Generic)
  message(FATAL_ERROR "THIMBLE_BOARD needs a bare-metal toolchain: the preset in ${board}/board.sh.")
endif()
enable_language(ASM)
set(CMAKE_C_STANDARD 17)
add_compile_options(-ffreestanding)
include(settings.cmake)

add_library(thimble_board OBJECT start.c console.c watchdog.c)
target_include_directories(thimble_board PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(thimble_board PUBLIC thimble::thimble)
target_link_options(thimble_board INTERFACE
  -nostartfiles -L${board} -T${CMAKE_CURRENT_SOURCE_DIR}/sections.ld LINKER:--gc-sections
  # Nothing defines the wrappers, so any use of a heap fails to link.
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free,--wrap=sbrk,--wrap=_sbrk)
include(${board}/board.cmake)

function(thimble_image name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE thimble_board)
  target_compile_definitions(${name} PRIVATE IMAGE_WATCHDOG_MS=${THIMBLE_IMAGE_WATCHDOG_MS})
  set_target_properties(${name} PROPERTIES SUFFIX .elf LINKER_LANGUAGE C
    LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/sections.ld;${board}/memory.ld")
  add_custom_command(TARGET ${name} POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -DIMAGE=$<TARGET_FILE:${name}> -DNM=${CMAKE_NM} -DFLASH_BYTES=${flash_bytes}
            -DRAM_BYTES=${ram_bytes} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_size.cmake)
endfunction()

thimble_image(bring_up bring_up.c)

if(THIMBLE_IMAGE_DOCUMENTS)
  include(manual/image.cmake)
endif()

if(THIMBLE_IMAGE_MODEL)
  set(image_dir ${CMAKE_CURRENT_BINARY_DIR}/image)
  include(assistant/image.cmake)
  thimble_image(assistant assistant/main.c assistant/boot.c assistant/files.S)
  target_include_directories(assistant SYSTEM PRIVATE ${image_dir})
  # system.txt is written afresh whenever the other two files may have changed.
  set_source_files_properties(assistant/files.S PROPERTIES
    OBJECT_DEPENDS ${image_dir}/system.txt COMPILE_OPTIONS "-Xassembler;-I${image_dir}")
endif()
