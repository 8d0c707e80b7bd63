#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Tagged traffic through libfabric's ofi_rxm, which uses our MSG endpoints and RMA.
# time-limit: 200
# shellcheck source=test/system/pingpong-lib.sh
. "${top_srcdir:?}/test/system/pingpong-lib.sh"

with_and_without_shared_receives() {
	for shared in 0 1; do
		echo "FI_OFI_RXM_USE_SRX=$shared"
		FI_OFI_RXM_USE_SRX=$shared pingpong sock sock -e rdm -m tagged -I 5
	done
}

provider='usnic;ofi_rxm'
start_pingpong_test --loss 0
for version in 1.17 2.6; do
	use_libfabric "$version"
	without_and_with_loss with_and_without_shared_receives
done
