# Builds one libFuzzer binary for each file in targets/. fuzz/run calls this from the project's root.
OUT := build/fuzz
FLAGS := -std=c11 -D_POSIX_C_SOURCE=200809L -D_FILE_OFFSET_BITS=64 -Icsrc -Icsrc/include -Ifuzz \
	-Itests/crash -O1 -g -pthread -fno-omit-frame-pointer -Wall -Wextra \
	-fsanitize=address,undefined -fno-sanitize-recover=all

# The simulator stands in front of the allocator and of pauses, and stands in for the tools' directory.
WRAPS := -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=sq_overlay_open,--wrap=sq_take_lock_last

DISK := $(filter-out %/trace.c,$(wildcard tests/crash/sim/*.c))
SHARED := $(patsubst %.c,$(OUT)/%.o,$(wildcard csrc/*/*.c fuzz/*.c) $(DISK))
TARGETS := $(patsubst fuzz/targets/%.c,$(OUT)/%-fuzzer,$(wildcard fuzz/targets/*.c))
ROUTER := $(patsubst %.c,$(OUT)/%.o,csrc/base/bytes.c csrc/base/call.c $(wildcard csrc/routing/*.c))

all: $(TARGETS)

$(OUT)/%-fuzzer: $(OUT)/fuzz/targets/%.o $(SHARED)
	clang $(FLAGS) -fsanitize=fuzzer $(WRAPS) $^ -o $@

# The router has no store, so this one needs neither the harness nor a disk.
$(OUT)/headers-fuzzer: $(OUT)/fuzz/targets/headers.o $(ROUTER)
	clang $(FLAGS) -fsanitize=fuzzer $^ -o $@

# This one has its own inputs, which are not parts of a specimen.
$(OUT)/requests-fuzzer: $(OUT)/fuzz/targets/requests.o $(filter-out %/harness.o,$(SHARED))
	clang $(FLAGS) -fsanitize=fuzzer $(WRAPS) $^ -o $@

# Only the core's coverage guides the search.
$(OUT)/csrc/%.o: COVERAGE := -fsanitize=fuzzer-no-link

$(OUT)/%.o: %.c fuzz/Makefile
	@mkdir -p $(@D)
	clang $(FLAGS) $(COVERAGE) -MMD -MP -c $< -o $@

.PHONY: all
.SECONDARY:
-include $(wildcard $(OUT)/*/*.d $(OUT)/*/*/*.d $(OUT)/*/*/*/*.d)
