check_PROGRAMS += test/failure/sweep
TESTS += test/failure/sweep
EXTRA_DIST += test/failure/xdp.sh
if HAVE_XDP
TESTS += test/failure/xdp.sh
endif

test_failure_sweep_SOURCES = test/failure/interpose.c test/failure/interpose.h \
	test/failure/scenarios.c test/failure/scenarios.h test/failure/sweep.c
test_failure_sweep_LDADD = $(FABRIC_LIBS)
test_failure_sweep_LDFLAGS = -export-dynamic
