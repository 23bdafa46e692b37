include(cpu/riscv/cpu.cmake)
target_sources(thimble_board PRIVATE ${board}/board.c drivers/i6300esb.c)
