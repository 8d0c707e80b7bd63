#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The order of connection events, which only lost packets put to the test.
. "${top_srcdir:?}/test/support/lib.sh"
in_testnet --hosts 2 --loss 10

"$top_builddir/test/conformance/expectations"
(($(net-fault dropped) > 10)) || fail "too few packets were lost to show anything"
