check_PROGRAMS += test/proto/match_test
TESTS += test/proto/match_test

# The compiler has this copy of the matcher report each basic block that it runs.
check_LTLIBRARIES += test/proto/libcounted.la
test_proto_libcounted_la_SOURCES = usnic/proto/match.c usnic/util/table.c
test_proto_libcounted_la_CFLAGS = $(AM_CFLAGS) -fsanitize-coverage=trace-pc
test_proto_match_test_LDADD = test/proto/libcounted.la $(CMOCKA_LIBS)
test_proto_match_test_LDFLAGS = -Wl,--wrap=calloc,--wrap=reallocarray
