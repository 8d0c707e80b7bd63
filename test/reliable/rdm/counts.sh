#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Packets, system calls and allocations on each path.
. "${top_srcdir:?}/test/support/lib.sh"
in_testnet --hosts 2

for path in $(drivers) shm; do
	"$top_builddir/test/reliable/rdm/counts" "$path"
done
