check_PROGRAMS += test/conformance/expectations
TESTS += test/conformance/lossy.sh
EXTRA_DIST += test/conformance/lossy.sh

test_conformance_expectations_LDADD = test/msg/libside.la
