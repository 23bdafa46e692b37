/* From reset in machine mode to C, and from any trap to its report. */

  .section .vectors, "ax"
  .global reset
reset:
  csrci mstatus, 1 << 3 /* take no interrupt */
  csrr t0, mhartid
  bnez t0, park
  li t0, 1 << 7 /* the timer's ends a sleep */
  csrw mie, t0
  la t0, fault
  csrw mtvec, t0
  li t0, 1 << 13 /* the floating-point unit */
  csrs mstatus, t0
  csrw fcsr, zero /* round to nearest */
  la sp, link_stack_top
  tail cpu_start

park:
  wfi
  j park

  /* Some cores ignore the low bits of mtvec. */
  .balign 256
fault:
  /* The stack may be what failed, and nothing returns from here. */
  la sp, link_stack_top
  csrr a0, mcause
  csrr a1, mepc
  csrr a2, mtval
  tail cpu_fault
