# Fuzzing, as docs/testing.md has it. A libFuzzer target is NAME.c here, and below, what it links
# besides csrc/common. seeds.lua may give it inputs to start from, and NAME.dict words to try.

# The Lua targets (targets/) that face a guest or have much C below them. hosted.c runs them.
HOSTED_FUZZERS := wire exchange sh scanner
FUZZ ?= $(HOSTED_FUZZERS) $(filter-out hosted,$(basename $(notdir $(wildcard spec/fuzz/*.c)))) lua
FUZZ_SECONDS ?= 60
FUZZ_CC ?= clang
INSTRUMENTED := CC='$(FUZZ_CC)' SANITIZE=1 BUILD=.build/fuzz CFLAGS='-O1 -g -fsanitize=fuzzer-no-link'

.PHONY: fuzz fuzz-quick fuzzers run-fuzzer-lua
fuzz: ## Fuzz each parser for FUZZ_SECONDS (FUZZ="wire lua" picks some)
	@$(call set_up,build fuzz)
	+@$(AGAIN) build
	+@$(AGAIN) $(INSTRUMENTED) fuzzers
	+@$(MAKE) --no-print-directory --keep-going $(addprefix run-fuzzer-,$(FUZZ))

# Bounded by a count and started from the seeds alone, so that a commit always gets the same inputs.
QUICK_FUZZERS = $(filter-out lua,$(FUZZ))
fuzz-quick: ## Give each C fuzz target a few thousand inputs, from a fixed seed
	@$(call set_up,build fuzz)
	+@$(AGAIN) build
	+@$(AGAIN) $(INSTRUMENTED) fuzzers
	@rm -rf '$(FUZZ_OUT)'/*.quick
	+@$(AGAIN) --keep-going CORPUS=quick FUZZ_FLAGS='-seed=1 -runs=3000' \
	  $(addprefix run-fuzzer-,$(QUICK_FUZZERS)) 2>&1 | awk -v all=$(words $(QUICK_FUZZERS)) \
	  '{ print } /^[a-z0-9_]+: #[0-9]+.DONE/ { done++ } \
	   END { print done + 0 " passed, " all - done " failed"; exit done != all }'

fuzzers: $(addprefix $(BUILD)/fuzz/,$(filter-out lua,$(FUZZ)))

LINK_FUZZER = mkdir -p $(@D) && $(COMPILE) -fsanitize=fuzzer $(filter %.c %.o,$^) \
  $(BUILD)/shared.a $(LDFLAGS) $(FUZZER_LIBS) -o $@

$(BUILD)/fuzz/%: spec/fuzz/%.c $(wildcard spec/fuzz/*.h) $(BUILD)/shared.a
	$(LINK_FUZZER)

$(addprefix $(BUILD)/fuzz/,$(HOSTED_FUZZERS)): FUZZER_LIBS = -rdynamic $(LUA_LIBS)
$(addprefix $(BUILD)/fuzz/,$(HOSTED_FUZZERS)): spec/fuzz/hosted.c spec/fuzz/fuzz.h \
  | $(OUT)/core.so $(OUT)/core/scanner.so
	$(LINK_FUZZER)

fuzzed = $(patsubst csrc/%.c,$(BUILD)/obj/%.o,$(wildcard $(1:%=csrc/*/%.c)))
$(BUILD)/fuzz/guest: $(filter-out %/main.o,$(call objects,guest))
$(BUILD)/fuzz/guest $(BUILD)/fuzz/grep: FUZZER_LIBS = -lpcre2-8
$(BUILD)/fuzz/encodings: $(call fuzzed,core/text core/window stage/encodings \
  stage/entries stage/contents)
$(BUILD)/fuzz/encodings: FUZZER_LIBS = $(LUA_LIBS) -lcrypto -lz
$(BUILD)/fuzz/archive: $(call fuzzed,archive/unpack archive/whiteout) csrc/programs/archive/report.c
$(BUILD)/fuzz/archive: FUZZER_LIBS = -D_exit=fuzz_exit -larchive
$(BUILD)/fuzz/framing: $(call fuzzed,duplex/streams duplex/websocket)
$(BUILD)/fuzz/framing: FUZZER_LIBS = -lwslay
$(BUILD)/fuzz/supervisor: $(call fuzzed,supervisor/filter supervisor/call supervisor/locate supervisor/perform)
$(BUILD)/fuzz/view: $(call fuzzed,$(addprefix supervisor/,filter call locate view resolve emulate))
$(BUILD)/fuzz/filter: $(call fuzzed,supervisor/filter)
$(BUILD)/fuzz/resolver: $(call fuzzed,supervisor/resolver supervisor/endpoint supervisor/outward)
$(BUILD)/fuzz/keeper: $(call fuzzed,keeper/cgroup)
$(BUILD)/fuzz/proxy_message: $(call fuzzed,http1/message) $(LLHTTP_OBJECTS)
$(BUILD)/fuzz/proxy_message: FUZZER_LIBS = $(LIBS_http1)
$(BUILD)/fuzz/proxy_body: $(call fuzzed,proxy/body proxy/mask proxy/pairs scanner/secret)
$(BUILD)/fuzz/proxy_body: FUZZER_LIBS = -lz
$(BUILD)/fuzz/proxy_http2: $(filter-out %/main.o %/http2.o,$(call objects,proxy)) $(HTTP1) \
  $(call fuzzed,scanner/secret)
$(BUILD)/fuzz/proxy_http2: FUZZER_LIBS = $(LUA_LIBS) $(LIBS_http1) -lnghttp2 -lssl -lcrypto -lz
$(BUILD)/fuzz/proxy_names: FUZZER_LIBS = $(LUA_LIBS)

# Some targets write and delete, and a bug there is what they look for. So each runs with no network
# and nothing to change but its own results. The corpus is kept, and each run goes on from the last.
FUZZ_OUT := $(CURDIR)/.build/fuzz/fuzz
ENCLOSED = bwrap --ro-bind / / --dev /dev --proc /proc --bind '$(FUZZ_OUT)' '$(FUZZ_OUT)' \
  --unshare-pid --unshare-net --die-with-parent

CORPUS = corpus
FUZZ_FLAGS = -entropic_scale_per_exec_time=1

run-fuzzer-%:
	@mkdir -p '$(FUZZ_OUT)/$*.$(CORPUS)'
	@$(IN_TREE) lua5.4 spec/fuzz/seeds.lua $* '$(FUZZ_OUT)/$*' $(CORPUS)
	@$(IN_TREE) LUA_CPATH='$(FUZZ_OUT)/../lib/?.so;$(abspath $(BUILD))/lib/?.so;;' \
	  $(ENCLOSED) '$(FUZZ_OUT)/$*' \
	  -max_total_time=$(FUZZ_SECONDS) -timeout=120 -max_len=4096 $(FUZZ_FLAGS) \
	  -dict='$(FUZZ_OUT)/$*.dict' \
	  -artifact_prefix='$(FUZZ_OUT)/$*-' '$(FUZZ_OUT)/$*.$(CORPUS)' >'$(FUZZ_OUT)/$*.log' 2>&1 \
	  || { tail -n 60 '$(FUZZ_OUT)/$*.log'; exit 1; }
	@echo "$*: $$(grep DONE '$(FUZZ_OUT)/$*.log')"

run-fuzzer-lua:
	@mkdir -p '$(FUZZ_OUT)'
	@$(IN_TREE) $(ENCLOSED) lua5.4 spec/fuzz/run.lua $(FUZZ_SECONDS) '$(FUZZ_OUT)' $(FUZZ_LUA)
