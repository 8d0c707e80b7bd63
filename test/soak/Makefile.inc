check_PROGRAMS += test/soak/conductor
test_soak_conductor_SOURCES = test/soak/audit.c test/soak/conductor.c test/soak/ledger.h \
	test/soak/member.c
test_soak_conductor_LDADD = $(FABRIC_LIBS)

TESTS += test/soak/brief.sh
EXTRA_DIST += scripts/soak test/soak/brief.sh
