/* The defaults suit the MPS2 boards. cores.mk defines these symbols for the others. */
boot_address = DEFINED(boot_address) ? boot_address : 0;
flash_begin = DEFINED(flash_begin) ? flash_begin : boot_address + 64;
flash_end = DEFINED(flash_end) ? flash_end : 4M;
ram_begin = DEFINED(ram_begin) ? ram_begin : 0x20000000;
ram_end = DEFINED(ram_end) ? ram_end : ram_begin + 4M;

MEMORY {
  BOOT (rx) : ORIGIN = boot_address, LENGTH = 64
  FLASH (rx) : ORIGIN = flash_begin, LENGTH = flash_end - flash_begin
  RAM (rw) : ORIGIN = ram_begin, LENGTH = ram_end - ram_begin
}

ENTRY(on_reset)

SECTIONS {
  .boot : { KEEP(*(.boot)) } > BOOT
  .text : { *(.text*) *(.rodata*) *(.srodata*) . = ALIGN(8); } > FLASH
  .data : { data_begin = .; *(.data*) *(.sdata*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
  .bss : { *(.bss*) *(.sbss*) *(COMMON) . = ALIGN(4); bss_end = .; } > RAM
  /DISCARD/ : { *(.ARM.exidx*) *(.eh_frame) }
}

data_image = LOADADDR(.data);
stack_top = ram_end;
stack_bottom = stack_top - 16K;
ASSERT(bss_end <= stack_bottom, "the variables leave no room for the stack")
