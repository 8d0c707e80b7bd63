#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The HPC Challenge suite passes its own checks on four hosts.
# time-limit: 300
# shellcheck source=test/mpi/lib.sh
. "${top_srcdir:?}/test/mpi/lib.sh"

run_hpcc() {
	rm -f hpccoutf.txt
	job -- hpcc
	expect_provider usnic
	expect_match '^Success=1$' hpccoutf.txt
	expect_match '^CommWorldProcs=4$' hpccoutf.txt
	expect_match '^MPIRandomAccess_Errors=0$' hpccoutf.txt
	expect_match '^MPIRandomAccess_LCG_Errors=0$' hpccoutf.txt
	expect_match '^PTRANS_residual=0$' hpccoutf.txt
	expect_match '^MPIFFT_maxErr=[0-9.]+e-1[2-9]$' hpccoutf.txt
	expect_match '^\|\|Ax-b\|\|.*PASSED' hpccoutf.txt
	expect_no_match 'FAILED|[1-9][0-9]* tests completed and failed' hpccoutf.txt
}

need_command hpcc
start_mpi_test --hosts 4 --loss 0
"$top_srcdir/test/mpi/hpcc-input" 300 2 2
export OPENBLAS_NUM_THREADS=1
run_hpcc
with_loss run_hpcc
