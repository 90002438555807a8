/* Goes before the example's script, whose 512K of flash is too little for some models' weights.
   Both boards have at least 4M of memory here. */
MEMORY { WEIGHTS (r) : ORIGIN = 0x21000000, LENGTH = 4M }
SECTIONS { .rodata : { *(.rodata*) } > WEIGHTS }
