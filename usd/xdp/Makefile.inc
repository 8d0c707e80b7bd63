EXTRA_DIST += usd/xdp/doorbell.bpf.c usd/xdp/filter.bpf.c docs/drivers.md

if HAVE_XDP
libusd_internal_la_SOURCES += usd/xdp/claim.c usd/xdp/claim.h usd/xdp/doorbell.c \
	usd/xdp/doorbell.h usd/xdp/driver.c usd/xdp/ethtool.c usd/xdp/ethtool.h usd/xdp/filter.c \
	usd/xdp/filter.h usd/xdp/maps.h usd/xdp/nic.c usd/xdp/nic.h usd/xdp/object.c \
	usd/xdp/object.h usd/xdp/pool.c usd/xdp/pool.h usd/xdp/queue.c usd/xdp/queue.h \
	usd/xdp/recv.c usd/xdp/send.c usd/xdp/steering.c usd/xdp/steering.h
libusd_internal_la_LIBADD += $(XDP_LIBS)

bpf_objects = usd/xdp/doorbell.bpf.o usd/xdp/filter.bpf.o
CLEANFILES += $(bpf_objects)

# object.c embeds them.
usd/xdp/object.lo: $(bpf_objects)

# -g makes the type information from which libbpf reads the maps.
$(bpf_objects): %.o: %.c usd/xdp/maps.h
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(CLANG) -target bpf -O2 -g -Wall -Wextra $(WERROR) \
		-I$(srcdir) $(XDP_CFLAGS) -idirafter /usr/include/`$(CC) -print-multiarch` \
		-fdebug-compilation-dir=. -c $< -o $@
endif
