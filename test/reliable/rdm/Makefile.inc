check_LTLIBRARIES += test/reliable/rdm/libcalls.la
test_reliable_rdm_libcalls_la_SOURCES = test/reliable/rdm/calls.c test/reliable/rdm/calls.h
test_reliable_rdm_libcalls_la_LIBADD = test/reliable/libfixture.la

rdm_tests = test/reliable/rdm/completions test/reliable/rdm/messages
check_PROGRAMS += $(rdm_tests)
TESTS += $(rdm_tests) test/reliable/rdm/hosts.sh
EXTRA_DIST += test/reliable/rdm/hosts.sh

test_reliable_rdm_completions_LDADD = test/reliable/rdm/libcalls.la
test_reliable_rdm_messages_LDADD = test/reliable/rdm/libcalls.la
