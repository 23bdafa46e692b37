include(cpu/cortex_a/cpu.cmake)
target_sources(thimble_board PRIVATE ${board}/board.c ${board}/flash.c drivers/i6300esb.c)
