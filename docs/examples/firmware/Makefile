# make run [MODEL=yours.tflite] [CPU=cortex-m55]
CPU = cortex-m4
MODEL = ../model.tflite
PLAIT = plait
QEMU = qemu-system-arm
BUILD = build/$(CPU)/$(basename $(notdir $(MODEL)))
SOURCES = main.c $(BUILD)/net.c

GCC = arm-none-eabi-gcc
ifeq ($(CPU),cortex-m4)
  BOARD = mps2-an386
  CC = $(GCC)
else ifeq ($(CPU),cortex-m55)
  # gcc 12 makes poor code of Helium intrinsics. clang compiles, against gcc's C library.
  BOARD = mps3-an547
  NEWLIB = $(dir $(shell $(GCC) -print-file-name=libc.a))../include
  CC = clang-19 --target=arm-none-eabi -fshort-enums -isystem $(NEWLIB)
else
  $(error received CPU=$(CPU), expected cortex-m4 or cortex-m55)
endif

TARGET = -mcpu=$(CPU) -mthumb -mfloat-abi=hard
CFLAGS = -O2 -Wall -Wextra -ffunction-sections -fdata-sections
LDFLAGS = -nostartfiles --specs=nano.specs -T memory.ld -Wl,--gc-sections,-z,noexecstack
OBJECTS = $(addprefix $(BUILD)/,$(notdir board.o $(SOURCES:.c=.o)))

$(BUILD)/firmware.elf: $(OBJECTS) memory.ld
	$(GCC) $(TARGET) $(LDFLAGS) $(OBJECTS) -lm -o $@

$(BUILD)/%.o: %.c board.h
	@mkdir -p $(BUILD)
	$(CC) $(TARGET) $(CFLAGS) -I$(BUILD) -c $< -o $@

$(BUILD)/net.o: $(BUILD)/net.c
	$(CC) $(TARGET) $(CFLAGS) -c $< -o $@

$(BUILD)/main.o: $(BUILD)/net.c

$(BUILD)/net.c: $(MODEL)
	$(PLAIT) compile $< --target c --cpu $(CPU) --io-in-arena -o $(BUILD)

.PHONY: run
run: $(BUILD)/firmware.elf
	$(QEMU) -machine $(BOARD) -display none -serial null -monitor none \
	  -semihosting $(QEMU_FLAGS) -kernel $<
