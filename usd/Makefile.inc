# Unit tests link the convenience library, which hides no symbol.
noinst_LTLIBRARIES += libusd-internal.la
libusd_internal_la_SOURCES = include/usd.h usd/driver.h usd/frame.h usd/gather.h usd/log.h \
	usd/neighbour.h
libusd_internal_la_LIBADD = $(NL_LIBS)

include usd/sock/Makefile.inc
include usd/xdp/Makefile.inc
include usd/vic/Makefile.inc
include usd/tools/Makefile.inc
