# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

# The kernel to build against, and where the result goes.
KDIR ?= /lib/modules/$(shell uname -r)/build
MO ?= $(CURDIR)/build/module

kbuild = $(MAKE) -C $(KDIR) M=$(CURDIR) MO=$(abspath $(MO))

.PHONY: modules clean demo test check bench tools format

modules:
	+$(kbuild) modules

clean:
	rm -rf build

demo test check bench tools format:
	@scripts/launch tasks $@
