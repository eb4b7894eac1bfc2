# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

# The kernel to build against, and where the result goes.
KDIR ?= /lib/modules/$(shell uname -r)/build
MO ?= $(CURDIR)/build/module

# With n the module has no RDS transport, and does not need rds.ko.
export CONFIG_RUST_IB_RDS ?= y

PREFIX ?= /usr/local
export DESTDIR PREFIX

.PHONY: modules clean install uninstall deb demo test test-slow check bench tools format soak

modules:
	+@PYTHONPATH='$(CURDIR)/scripts' python3 -B -m kbuild '$(KDIR)' '$(CURDIR)/build/kernel' \
		$(MAKE) M='$(CURDIR)' MO='$(abspath $(MO))' modules

clean:
	rm -rf build

# It builds only what is missing, since it mostly runs as root.
install:
	+@test -e '$(MO)/rust_ib.ko' || $(MAKE) modules
	+@test -e build/bin/rust-ib || $(MAKE) tools
	@scripts/install '$(MO)/rust_ib.ko'

uninstall:
	@scripts/uninstall

deb demo test test-slow check bench tools format:
	@scripts/rig/launch tasks $@

# Usage: $(call option,name,VARIABLE)
option = $(if $($(2)),--$(1)='$($(2))')

soak:
	@scripts/rig/launch soak $(call option,minutes,MINUTES) $(call option,seed,SEED) \
		$(call option,fabric,FABRIC) $(call option,kernel,KERNEL) \
		$(call option,transport,TRANSPORT) $(call option,runs,RUNS)
