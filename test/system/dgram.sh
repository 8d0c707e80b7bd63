#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# DGRAM between each pair of drivers. fi_pingpong does not resend, so there is no loss.
# time-limit: 120
# shellcheck source=test/system/pingpong-lib.sh
. "${top_srcdir:?}/test/system/pingpong-lib.sh"

rounds=100

# expect_path HOST DRIVER DATAGRAMS_BEFORE
expect_path() {
	local seen=$(($(kernel_counter "$1" UdpInDatagrams) - $3))

	if [[ $2 == xdp ]]; then
		((seen == 0)) || fail "$seen datagrams for xdp went through host $1's kernel"
	else
		((seen >= rounds)) || fail "host $1's kernel saw only $seen datagrams for sock"
	fi
}

between() {
	local before=("$(kernel_counter 1 UdpInDatagrams)" "$(kernel_counter 2 UdpInDatagrams)")

	pingpong "$1" "$2" -e dgram -I "$rounds"
	expect_path 1 "$1" "${before[0]}"
	expect_path 2 "$2" "${before[1]}"
}

start_pingpong_test --hosts 2
for version in 1.17 2.6; do
	use_libfabric "$version"
	between sock sock
	if have_xdp; then
		between xdp xdp
		between xdp sock
	fi
done
