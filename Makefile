# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

# The kernel to build against, and where the result goes.
KDIR ?= /lib/modules/$(shell uname -r)/build
MO ?= $(CURDIR)/build/module

kbuild = $(MAKE) -C $(KDIR) M=$(CURDIR) MO=$(abspath $(MO))

.PHONY: modules clean demo test check bench tools format soak

modules:
	+$(kbuild) modules

clean:
	rm -rf build

demo test check bench tools format:
	@scripts/launch tasks $@

# Usage: $(call option,name,VARIABLE)
option = $(if $($(2)),--$(1)='$($(2))')

soak:
	@scripts/launch soak $(call option,minutes,MINUTES) $(call option,seed,SEED) \
		$(call option,fabric,FABRIC) $(call option,kernel,KERNEL) \
		$(call option,transport,TRANSPORT)
