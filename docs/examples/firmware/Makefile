# make run [MODEL=yours.tflite] [CPU=cortex-m55] [OPTIONS="--incremental 1 --self-test"]
CPU = cortex-m4
MODEL = ../model.tflite
# More options for `plait compile`.
OPTIONS =
# The bits in a vector register of an emulated RISC-V core.
VLEN = 128
PLAIT = plait
BUILD = build/$(CPU)/$(basename $(notdir $(MODEL)))
SELF_TEST = $(if $(filter --self-test,$(OPTIONS)),$(BUILD)/net_self_test.c)
SOURCES = main.c $(BUILD)/net.c $(SELF_TEST)

include cores.mk

CFLAGS = -O2 -Wall -Wextra -ffunction-sections -fdata-sections $(CORE_FLAGS)
LDFLAGS = -nostartfiles $(MEMORY:%=-Wl,--defsym=%) -T memory.ld -Wl,--gc-sections,-z,noexecstack
OBJECTS = $(addprefix $(BUILD)/,$(notdir board.o $(SOURCES:.c=.o)))
COMPILE = $(PLAIT) compile $(MODEL) --target c --cpu $(CPU) --io-in-arena $(OPTIONS) -o $(BUILD)

$(BUILD)/firmware.elf: $(OBJECTS) memory.ld
	$(GCC) $(LINK_TARGET) $(LDFLAGS) $(OBJECTS) -lm -o $@

$(BUILD)/%.o: %.c board.h
	@mkdir -p $(BUILD)
	$(CC) $(TARGET) $(CFLAGS) -I$(BUILD) $(if $(SELF_TEST),-DSELF_TEST) -c $< -o $@

$(BUILD)/%.o: $(BUILD)/%.c
	$(CC) $(TARGET) $(CFLAGS) -c $< -o $@

# With MODEL=, the SOURCES are models that have been compiled already.
ifdef MODEL
$(BUILD)/main.o: $(BUILD)/net.c ports.h print.h

$(BUILD)/net.c: $(MODEL) $(BUILD)/command.txt
	$(COMPILE)

$(BUILD)/net_self_test.c: $(BUILD)/net.c ;
endif

# It changes when the command does, so that other options compile the model again.
$(BUILD)/command.txt: always
	@mkdir -p $(BUILD)
	@echo '$(COMPILE)' | cmp -s - $@ || echo '$(COMPILE)' > $@

.PHONY: always run
run: $(BUILD)/firmware.elf
	$(QEMU) -machine $(BOARD) -display none -serial null -monitor none \
	  -semihosting $(QEMU_FLAGS) -kernel $<
