/* The layout of every image. The board's memory.ld gives three regions:
 *
 *   CODE    read-only, executable   | vectors | code | constants | the initial data |
 *   RAM     read and write          | stack | kept through start-up | data | zeroed data, arena |
 *   FILES   read-only               | model | prefix file |
 */
INCLUDE memory.ld
ENTRY(reset)

PHDRS {
  code PT_LOAD FLAGS(5);
  data PT_LOAD FLAGS(6);
  files PT_LOAD FLAGS(4);
}

SECTIONS {
  .text : {
    KEEP(*(.vectors))
    *(.text .text.*)
    *(.rodata .rodata.* .srodata .srodata.* .data.rel.ro .data.rel.ro.* .got .got.plt)
    . = ALIGN(8);
    link_constructors_start = .;
    KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*) .init_array))
    link_constructors_end = .;
  } > CODE :code

  .stack (NOLOAD) : {
    . += link_stack_bytes;
    link_stack_top = .;
    *(.noinit .noinit.*)
  } > RAM :NONE

  .data : ALIGN(8) {
    link_data_start = .;
    *(.data .data.* .sdata .sdata.*)
    link_data_end = .;
  } > RAM AT > CODE :data
  link_data_source = LOADADDR(.data);

  .bss (NOLOAD) : {
    link_bss_start = .;
    *(.bss .bss.* .sbss .sbss.* COMMON)
    link_bss_end = .;
  } > RAM AT > RAM :NONE

  .files : { *(.files) } > FILES :files

  /* Nothing unwinds. */
  /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame .note.*) }
}

link_code_start = ORIGIN(CODE);
link_code_end = ORIGIN(CODE) + LENGTH(CODE);
link_ram_start = ORIGIN(RAM);
link_ram_end = ORIGIN(RAM) + LENGTH(RAM);
link_files_start = ORIGIN(FILES);
link_files_end = ORIGIN(FILES) + LENGTH(FILES);

/* What the image takes of each region, for check_size.cmake. */
link_code_bytes = ABSOLUTE(link_data_source + SIZEOF(.data) - ORIGIN(CODE));
link_ram_bytes = ABSOLUTE(link_bss_end) - ORIGIN(RAM);
link_files_bytes = ABSOLUTE(SIZEOF(.files));

ASSERT(link_ram_bytes <= LENGTH(RAM),
       "The image needs more RAM than the board has. Lower the context, the batch or the KV cache's bits: see `thimble plan`.")
ASSERT(link_files_bytes <= LENGTH(FILES),
       "The files are larger than the board's FILES region. Use a smaller model, or fewer bits.")
