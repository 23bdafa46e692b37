include(cpu/cortex_m/cpu.cmake)
target_sources(thimble_board PRIVATE ${board}/board.c)
