# For each CPU: its compiler, its flags, and the board of QEMU's that runs its code.

ifneq ($(filter cortex-%,$(CPU)),)
  GCC = arm-none-eabi-gcc
  NEWLIB = $(dir $(shell $(GCC) -print-file-name=libc.a))../include
  CLANG = clang-19 --target=arm-none-eabi -fshort-enums -isystem $(NEWLIB)
  CC = $(GCC)
  FLOAT_ABI = hard
  TARGET = -mcpu=$(CPU) -mthumb -mfloat-abi=$(FLOAT_ABI)
  # gcc 12 does not know the M85, which uses the M55's libraries.
  LINK_TARGET = $(subst cortex-m85,cortex-m55,$(TARGET)) --specs=nano.specs
  QEMU = qemu-system-arm
else
  GCC = riscv64-unknown-elf-gcc
  CLANG = clang-19 --target=riscv64-unknown-elf -isystem /usr/lib/picolibc/riscv64-unknown-elf/include
  CC = $(GCC) --specs=picolibc.specs
  TARGET = -march=$(CPU) -mabi=$(ABI) -mcmodel=medany
  # The libraries have no vector instructions.
  LINK_TARGET = $(subst gcv,imafdc,$(TARGET)) --specs=picolibc.specs
  QEMU = qemu-system-riscv$(if $(filter rv64%,$(CPU)),64,32)
  # Lanes that an instruction leaves undefined become ones, as they may on a chip.
  VECTORS = v=true,vlen=$(VLEN),vext_spec=v1.0,rvv_ta_all_1s=true,rvv_ma_all_1s=true
  # QEMU 7.2 aborts on, or miscomputes, some instructions that clang would add of its own accord.
  CORE_FLAGS = $(if $(filter %gcv,$(CPU)),-fno-vectorize -fno-slp-vectorize)
  MEMORY = boot_address=0x80000000 flash_end=0x82000000 ram_begin=0x82000000 ram_end=0x88000000
endif

# gcc 12 makes poor code of Helium's intrinsics and lacks RISC-V's, so clang compiles those,
# against gcc's C library.
ifneq ($(filter cortex-m0plus cortex-m3,$(CPU)),)
  BOARD = mps2-an385
  FLOAT_ABI = soft
else ifeq ($(CPU),cortex-m4)
  BOARD = mps2-an386
else ifeq ($(CPU),cortex-m7)
  BOARD = mps2-an500
else ifeq ($(CPU),cortex-m33)
  BOARD = mps3-an547
else ifneq ($(filter cortex-m55 cortex-m85,$(CPU)),)
  BOARD = mps3-an547
  CC = $(CLANG)
else ifeq ($(CPU),rv32imc)
  BOARD = virt -bios none -cpu rv32,f=false,d=false
  ABI = ilp32
else ifeq ($(CPU),rv32gcv)
  BOARD = virt -bios none -cpu rv32,$(VECTORS)
  ABI = ilp32d
  CC = $(CLANG)
else ifeq ($(CPU),rv64gcv)
  BOARD = virt -bios none -cpu rv64,$(VECTORS)
  ABI = lp64d
  CC = $(CLANG)
else
  $(error received CPU=$(CPU), expected cortex-m0plus, cortex-m3, cortex-m4, cortex-m7, \
    cortex-m33, cortex-m55, cortex-m85, rv32imc, rv32gcv or rv64gcv)
endif

# Its tightly coupled memories are only 512K each, so its SRAM and DDR stand in for them.
ifeq ($(BOARD),mps3-an547)
  MEMORY = flash_begin=0x21000000 flash_end=0x21400000 ram_begin=0x60000000
endif
