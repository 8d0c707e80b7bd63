#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The module's exports, and its manual page against what the module declares.
. "${top_srcdir:?}/test/support/lib.sh"
need_command fi_info mandoc nm
make_scratch
manual=$top_srcdir/man/fi_usnic.7

exports=$(nm -D --defined-only "$FI_PROVIDER_PATH/libusnic-fi.so" | awk '{ print $3 }')
[[ $exports == fi_prov_ini ]] || fail "the module exports: $exports"

"${stock[@]}" fi_info -l >"$scratch/providers"
grep -A1 '^usnic:' "$scratch/providers" >"$scratch/usnic"
expect_match 'version: 2\.0$' "$scratch/usnic"

# Style messages depend on which other manual pages are installed.
mandoc -T lint -W warning "$manual"

"${stock[@]}" fi_info -e | sed -n 's/^# \(FI_USNIC_[A-Z_]*\):.*/\1/p' | sort >"$scratch/declared"
expect_match FI_USNIC_DRIVER "$scratch/declared"
sed -n 's/^\.It Ev \(FI_USNIC_[A-Z_]*\)$/\1/p' "$manual" | sort | diff "$scratch/declared" - ||
	fail "fi_info -e (<) and fi_usnic(7) (>) list different settings"
