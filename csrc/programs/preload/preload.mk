# The library that the supervisor holds and serves. It names no version of libc, since a compiler
# may bring its own, and it never has the sanitizers, whose runtime a compiler lacks.
$(BUILD)/obj/programs/supervisor/preload.o: $(BUILD)/generated/preload.inc
$(BUILD)/generated/preload.inc: csrc/programs/preload/lookups.c csrc/programs/supervisor/preload.h
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) -O2 -fPIC -ftls-model=initial-exec -fno-stack-protector -shared -nostdlib -s \
	  $< -o $(@:.inc=.so)
	od -An -v -tu1 $(@:.inc=.so) | sed 's/[0-9][0-9]*/&,/g' > $@
