# Unit tests link the convenience library, which hides no symbol.
noinst_LTLIBRARIES += libusnic-internal.la
libusnic_internal_la_SOURCES = \
	usnic/address.c usnic/address.h \
	usnic/limits.h \
	usnic/link.h \
	usnic/log.c usnic/log.h \
	usnic/settings.c usnic/settings.h
libusnic_internal_la_LIBADD = $(FABRIC_LIBS) $(UUID_LIBS) $(SODIUM_LIBS)

include usnic/util/Makefile.inc
include usnic/rudp/Makefile.inc
include usnic/shm/Makefile.inc
include usnic/info/Makefile.inc
include usnic/core/Makefile.inc
include usnic/proto/Makefile.inc
include usnic/ep/Makefile.inc
