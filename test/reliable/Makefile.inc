check_LTLIBRARIES += test/reliable/libfixture.la
test_reliable_libfixture_la_SOURCES = test/reliable/fixture.c test/reliable/fixture.h
test_reliable_libfixture_la_LIBADD = test/core/librig.la

include test/reliable/rdm/Makefile.inc
