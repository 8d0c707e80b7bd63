#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# RDM endpoints on each driver, at fi_pingpong's sizes up to 1 MiB.
# time-limit: 200
# shellcheck source=test/system/pingpong-lib.sh
. "${top_srcdir:?}/test/system/pingpong-lib.sh"

each_driver() {
	for driver in $(drivers); do
		pingpong "$driver" "$driver" -e rdm -I 5
		pingpong "$driver" sock -e rdm -m tagged -I 5
	done
}

start_pingpong_test --loss 0
for version in 1.17 2.6; do
	use_libfabric "$version"
	without_and_with_loss each_driver
done
