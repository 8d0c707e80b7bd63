#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The example program works as its comment says.
. "${top_srcdir:?}/test/support/lib.sh"

answer=$("$top_builddir/examples/usd_echo" 'there and back')
[[ $answer == 'echo: there and back' ]] || fail "usd_echo said: $answer"
