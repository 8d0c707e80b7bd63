check_PROGRAMS += test/flood/strangers
TESTS += test/flood/strangers

test_flood_strangers_SOURCES = test/flood/caller.c test/flood/caller.h test/flood/strangers.c
test_flood_strangers_LDADD = test/msg/libside.la libusnic-internal.la
