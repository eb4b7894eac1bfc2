# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

# With n the module has no RDS transport, and needs neither rds.ko nor its headers.
CONFIG_RUST_IB_RDS ?= y

# With n it has no tracepoints.
CONFIG_RUST_IB_TRACE ?= y

rust_ib_used := os rdma proto $(if $(filter y,$(CONFIG_RUST_IB_RDS)),rds)

obj-m := rust_ib.o
rust_ib-y := rust/module/lib.o $(rust_ib_used:%=rust/%/lib.o)
rust_ib-y += rust/bindings/lib.o rust/bindings/shims.o rust/bindings/sizes.o
rust_ib-y += rust/bindings/exports.o

# Each lib.rs is a crate of its own, and can name only the crates that it is given here.
rust_ib_crate = --crate-name $(1) --emit=metadata=$(obj)/lib$(1).rmeta -L dependency=$(obj) \
	$(foreach used,$(2),--extern $(used)=$(obj)/lib$(used).rmeta)

RUSTFLAGS_rust/bindings/lib.o := $(call rust_ib_crate,ib_bindings)
RUSTFLAGS_rust/proto/lib.o := $(call rust_ib_crate,proto)
RUSTFLAGS_rust/os/lib.o := $(call rust_ib_crate,os,ib_bindings) --cfg LINUX_$(VERSION)_$(PATCHLEVEL)
RUSTFLAGS_rust/rdma/lib.o := $(call rust_ib_crate,rdma,os)
RUSTFLAGS_rust/rds/lib.o := $(call rust_ib_crate,rds,os)
RUSTFLAGS_rust/module/lib.o = $(call rust_ib_crate,rust_ib,$(rust_ib_used))

$(obj)/rust/os/lib.o: $(obj)/rust/bindings/lib.o
$(obj)/rust/rdma/lib.o $(obj)/rust/rds/lib.o: $(obj)/rust/os/lib.o
$(obj)/rust/module/lib.o: $(rust_ib_used:%=$(obj)/rust/%/lib.o)

# RUST_IB_KUNIT=y builds the suites of kunit/ into the module.
ifeq ($(RUST_IB_KUNIT)$(CONFIG_KUNIT),yy)
RUSTFLAGS_rust/module/lib.o += --cfg RUST_IB_KUNIT
RUSTFLAGS_rust/rdma/lib.o += --cfg RUST_IB_KUNIT
endif

ccflags-y := -I$(src)/rust/bindings -I$(src)/rust/series -I$(src)/include

ifeq ($(CONFIG_RUST_IB_RDS),y)
# rds.h is private to net/rds, so the kernel's source is needed and not only its headers.
RDS_HEADERS ?= $(srctree)/net/rds
ccflags-y += -I$(RDS_HEADERS) -DCONFIG_RUST_IB_RDS
RUSTFLAGS_rust/module/lib.o += --cfg CONFIG_RUST_IB_RDS
else ifneq ($(CONFIG_RUST_IB_RDS),n)
$(error CONFIG_RUST_IB_RDS must be y or n)
endif

ifeq ($(CONFIG_RUST_IB_TRACE)$(CONFIG_TRACEPOINTS),yy)
rust_ib-y += rust/bindings/events.o
RUSTFLAGS_rust/os/lib.o += --cfg CONFIG_RUST_IB_TRACE
ifneq ($(wildcard $(objtree)/rust/kernel/generated_arch_static_branch_asm.rs),)
RUSTFLAGS_rust/os/lib.o += --cfg RUST_IB_STATIC_BRANCH
endif
endif

CFLAGS_rust/bindings/shims.o := -Wno-missing-prototypes -Wno-missing-declarations

rust_ib_target_x86 := x86_64-linux-gnu
rust_ib_target_arm64 := aarch64-linux-gnu

# libclang gets only the flags that decide what the headers declare. sizes.c catches any
# that is missing here and matters.
rust_ib_bindgen_cflags = -w --target=$(rust_ib_target_$(SRCARCH)) -fno-builtin \
	-Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h \
	$(KBUILD_CPPFLAGS) $(ccflags-y) -DMODULE -D__BINDGEN__ -DKBUILD_MODNAME='"rust_ib"' \
	$(filter -std=% -fms-% -fshort-wchar -funsigned-char -DCC_USING_%,$(KBUILD_CFLAGS))

quiet_cmd_rust_ib_bindgen = BINDGEN $@
      cmd_rust_ib_bindgen = $(BINDGEN) $(shell grep '^--' $(src)/rust/bindings/bindgen_options) \
	-o $@ $< -- $(rust_ib_bindgen_cflags)

$(obj)/rust/bindings/generated.rs: $(src)/rust/bindings/shims.c \
		$(src)/rust/bindings/bindgen_options FORCE
	$(call if_changed_dep,rust_ib_bindgen)

quiet_cmd_rust_ib_sizes = GEN     $@
      cmd_rust_ib_sizes = $(AWK) -f $(src)/rust/bindings/sizes.awk $< > $@

$(obj)/rust/bindings/sizes.c: $(obj)/rust/bindings/generated.rs $(src)/rust/bindings/sizes.awk FORCE
	$(call if_changed,rust_ib_sizes)

$(obj)/rust/bindings/lib.o: $(obj)/rust/bindings/generated.rs
$(obj)/rust/bindings/lib.o: export RUST_IB_BINDINGS := $(abspath $(obj))/rust/bindings/generated.rs

targets += rust/bindings/generated.rs rust/bindings/sizes.c
clean-files += *.rmeta
