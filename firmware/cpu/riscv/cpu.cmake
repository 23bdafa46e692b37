target_sources(thimble_board PRIVATE ${CMAKE_CURRENT_LIST_DIR}/reset.S ${CMAKE_CURRENT_LIST_DIR}/cpu.c)
