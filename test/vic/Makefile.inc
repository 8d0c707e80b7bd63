check_PROGRAMS += test/vic/direct test/vic/flap test/vic/queues test/vic/units
vic_control = test/vic/control.c test/vic/control.h test/model/hosts.c test/model/hosts.h
test_vic_direct_SOURCES = test/vic/direct.c $(vic_control)
test_vic_direct_LDADD = test/core/librig.la
test_vic_flap_SOURCES = test/vic/flap.c test/vic/control.c test/vic/control.h
test_vic_flap_LDADD = test/msg/libside.la
test_vic_queues_SOURCES = test/vic/queues.c $(vic_control)
test_vic_queues_LDADD = test/usd/libsupport.la
test_vic_units_LDADD = libusnic-internal.la $(CMOCKA_LIBS)

TESTS += test/vic/units test/vic/driver.sh test/vic/endpoints.sh
SLOW_TESTS += test/vic/instructions.sh test/vic/mpi.sh
EXTRA_DIST += docs/vic.md test/vic/driver.sh test/vic/endpoints.sh test/vic/instructions.sh \
	test/vic/lib.sh test/vic/mpi.sh
