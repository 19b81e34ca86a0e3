# Builds the kernel extension. ./configure writes config.mk.
-include config.mk

ifndef GAParch
$(error run ./configure first)
endif

# The directory of staticdata_shim.h.
SHIM_INCLUDE ?= ../include

# The new file replaces the old one in one step, as a running GAP may have that one mapped.
bin/$(GAParch)/staticdata.so: $(wildcard src/*.[ch] $(SHIM_INCLUDE)/staticdata_shim.h) Makefile
	mkdir -p $(@D)
	$(GAP_CC) $(GAP_CFLAGS) $(GAP_CPPFLAGS) -I "$(SHIM_INCLUDE)" -Wall -Wextra -fvisibility=hidden $(CFLAGS) \
		-shared -fPIC -Wl,--build-id $(filter %.c,$^) -o $@.new $(LDFLAGS) -ldl
	mv $@.new $@

clean:
	rm -rf bin

.PHONY: clean
