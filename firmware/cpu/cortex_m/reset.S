/* The vector table, and the two entries that cannot be C. */
  .syntax unified
  .thumb

  .section .vectors, "a"
  .word link_stack_top
  .word reset
  .rept 13
  .word fault
  .endr
  .word cpu_tick

  .text
  .global reset
  .thumb_func
reset:
  /* A debugger or a boot loader may come here with a stack of its own. */
  ldr r0, =link_stack_top
  mov sp, r0
#if __ARM_ARCH >= 8
  ldr r0, =link_ram_start
  msr msplim, r0
#endif
  /* The floating-point unit goes on first, because any compiled code may use its registers. */
  ldr r0, =0xE000ED88 /* CPACR */
  ldr r1, [r0]
  orr r1, r1, #0xF << 20
  str r1, [r0]
  dsb
  isb
  movs r0, #0 /* round to nearest, and keep subnormals */
#if __ARM_ARCH >= 8
  orr r0, r0, #4 << 16 /* LTPSIZE: no loop is under way */
#endif
  vmsr fpscr, r0
  b cpu_start

  .thumb_func
fault:
  /* The stack may be what failed, so the stacked pc is read only if it lies in RAM. */
  movs r0, #0
  ldr r1, =link_ram_start
  cmp sp, r1
  it hs
  ldrhs r0, [sp, #24]
  /* Nothing returns from here, so the floats' registers need not be saved there either. */
  ldr r1, =0xE000EF34 /* FPCCR */
  ldr r2, [r1]
  bic r2, r2, #1
  str r2, [r1]
  ldr r1, =link_stack_top
  mov sp, r1
  b cpu_fault
