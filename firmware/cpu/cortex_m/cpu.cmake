set(cpu ${CMAKE_CURRENT_LIST_DIR})
target_sources(thimble_board PRIVATE ${cpu}/reset.S ${cpu}/mpu.c ${cpu}/cpu.c)
