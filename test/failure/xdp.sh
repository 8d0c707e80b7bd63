#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Whatever fails while an xdp endpoint opens, nothing stays attached to the interface.
. "${top_srcdir:?}/test/support/lib.sh"
need_xdp
in_testnet --hosts 2
make_scratch

on-host 1 "$top_builddir/test/failure/sweep" xdp
on-host 1 ip link show eth0 >"$scratch/link"
expect_no_match xdp "$scratch/link"
